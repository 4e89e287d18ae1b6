/*
 * Stands in for a board's hardware, under the kernel's own cpufreq, devfreq and thermal code.
 *
 * It has an Orin's two CPU clusters or, with pstate=1, a policy for each CPU and no table, as under intel_pstate.
 * The numbers in /sys/kernel/debug/hardware move the kernel's own requests, the temperature and the achieved rate.
 */
#include <linux/cpufreq.h>
#include <linux/debugfs.h>
#include <linux/devfreq.h>
#include <linux/devfreq_cooling.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/pm_opp.h>
#include <linux/pm_qos.h>
#include <linux/thermal.h>

#define CPUS 4
#define CPU_RATES 26
#define CPU_KHZ(index) (115200 + 76800 * (index))

static bool pstate;
module_param(pstate, bool, 0);

static struct cpufreq_frequency_table table[CPU_RATES + 1];
static struct freq_qos_request caps[CPUS], floors[CPUS];
static unsigned int running_khz[CPUS];
static u64 overshoot_khz, millidegrees = 48000;

static int policy_init(struct cpufreq_policy *policy)
{
	if (pstate) {
		policy->min = policy->cpuinfo.min_freq = 400000;
		policy->max = policy->cpuinfo.max_freq = 4700000;
		policy->policy = CPUFREQ_POLICY_POWERSAVE;
		return 0;
	}
	cpumask_set_cpu(policy->cpu ^ 1, policy->cpus);
	policy->freq_table = table;
	policy->cpuinfo.transition_latency = 1000000;
	running_khz[policy->cpu] = running_khz[policy->cpu ^ 1] = CPU_KHZ(0);
	return 0;
}

static int cpu_verify(struct cpufreq_policy_data *policy)
{
	if (!pstate)
		return cpufreq_generic_frequency_table_verify(policy);
	cpufreq_verify_within_cpu_limits(policy);
	return 0;
}

static int cpu_target(struct cpufreq_policy *policy, unsigned int index)
{
	running_khz[policy->cpu] = running_khz[policy->cpu ^ 1] = CPU_KHZ(index);
	return 0;
}

static int cpu_setpolicy(struct cpufreq_policy *policy)
{
	running_khz[policy->cpu] = policy->max;
	return 0;
}

static unsigned int cpu_get(unsigned int cpu)
{
	return running_khz[cpu] + overshoot_khz;
}

static ssize_t show_base_frequency(struct cpufreq_policy *policy, char *text)
{
	return sprintf(text, "2100000\n");
}
cpufreq_freq_attr_ro(base_frequency);
static struct freq_attr *pstate_files[] = {&base_frequency, NULL};

static struct cpufreq_driver table_driver = {
	.name = "tegra194", .init = policy_init, .verify = cpu_verify, .get = cpu_get,
	.target_index = cpu_target, .attr = cpufreq_generic_attr, .flags = CPUFREQ_CONST_LOOPS,
};
static struct cpufreq_driver pstate_driver = {
	.name = "intel_pstate", .init = policy_init, .verify = cpu_verify, .get = cpu_get,
	.setpolicy = cpu_setpolicy, .attr = pstate_files, .flags = CPUFREQ_CONST_LOOPS,
};

/* One request on every policy, as a cooling device or the firmware makes. 0 lifts it. */
static int request(void *data, u64 khz)
{
	struct freq_qos_request *requests = data;
	int cpu;

	for (cpu = 0; cpu < CPUS; cpu++)
		if (freq_qos_request_active(&requests[cpu]))
			freq_qos_update_request(&requests[cpu], khz ? khz : PM_QOS_DEFAULT_VALUE);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(request_file, NULL, request, "%llu\n");

/* One rate is not a whole number of kHz, in which the kernel keeps its requests. */
static const unsigned long gpu_rates[] = {306000000, 408000000, 510000000, 666666666, 816000000, 918000000, 1020000000};
static unsigned long gpu_hz = 306000000;

static int gpu_target(struct device *device, unsigned long *hz, u32 flags)
{
	struct dev_pm_opp *point = devfreq_recommended_opp(device, hz, flags);

	if (IS_ERR(point))
		return PTR_ERR(point);
	dev_pm_opp_put(point);
	gpu_hz = *hz;
	return 0;
}

static int gpu_status(struct device *device, struct devfreq_dev_status *status)
{
	status->busy_time = status->total_time = 1;
	status->current_frequency = gpu_hz;
	return 0;
}

static struct devfreq_dev_profile gpu_profile = {
	.initial_freq = 306000000, .polling_ms = 100, .target = gpu_target, .get_dev_status = gpu_status,
};
static struct platform_device *gpu;
static struct devfreq *gpu_clock;
static struct thermal_cooling_device *cooler;

static int zone_bind(struct thermal_zone_device *zone, struct thermal_cooling_device *device)
{
	return device == cooler ? thermal_zone_bind_cooling_device(zone, 0, device, 4, 0, THERMAL_WEIGHT_DEFAULT) : 0;
}

static int zone_unbind(struct thermal_zone_device *zone, struct thermal_cooling_device *device)
{
	return device == cooler ? thermal_zone_unbind_cooling_device(zone, 0, device) : 0;
}

static int zone_temperature(struct thermal_zone_device *zone, int *temperature)
{
	*temperature = millidegrees;
	return 0;
}

/* While the zone is hot, the kernel's governor takes the cooler down one step at each look. */
static int zone_trend(struct thermal_zone_device *zone, int trip, enum thermal_trend *trend)
{
	*trend = millidegrees >= 80000 ? THERMAL_TREND_RAISING : THERMAL_TREND_DROPPING;
	return 0;
}

static int trip_type(struct thermal_zone_device *zone, int trip, enum thermal_trip_type *type)
{
	*type = THERMAL_TRIP_PASSIVE;
	return 0;
}

static int trip_temperature(struct thermal_zone_device *zone, int trip, int *temperature)
{
	*temperature = 80000;
	return 0;
}

static struct thermal_zone_device_ops zone_calls = {
	.bind = zone_bind, .unbind = zone_unbind, .get_temp = zone_temperature, .get_trend = zone_trend,
	.get_trip_type = trip_type, .get_trip_temp = trip_temperature,
};
static struct thermal_zone_device *zone;

/* Plain numbers in place of the BPMP's, which show only that the service may write debugfs. */
static u64 emc_hz = 2133000000, emc_locked, emc_halted;
static char emc_list[] = "204000 665600 2133000 3199000 (kHz)\n";
static struct debugfs_blob_wrapper emc_rates = {emc_list, sizeof(emc_list) - 1};
static struct dentry *bpmp, *controls;

static void add_bpmp(void)
{
	struct dentry *debug = debugfs_create_dir("debug", bpmp = debugfs_create_dir("bpmp", NULL));
	struct dentry *emc = debugfs_create_dir("emc", debugfs_create_dir("clk", debug));

	debugfs_create_u64("rate", 0644, emc, &emc_hz);
	debugfs_create_u64("mrq_rate_locked", 0644, emc, &emc_locked);
	debugfs_create_u64("bwmgr_halt", 0644, debugfs_create_dir("bwmgr", debug), &emc_halted);
	debugfs_create_blob("possible_rates", 0444, debugfs_create_dir("emc", debug), &emc_rates);
}

static int __init hardware_init(void)
{
	int index, error;

	for (index = 0; index <= CPU_RATES; index++)
		table[index].frequency = index < CPU_RATES ? CPU_KHZ(index) : CPUFREQ_TABLE_END;
	error = cpufreq_register_driver(pstate ? &pstate_driver : &table_driver);
	if (error)
		return error;
	for (index = 0; index < CPUS; index += pstate ? 1 : 2) {
		struct cpufreq_policy *policy = cpufreq_cpu_get(index);

		freq_qos_add_request(&policy->constraints, &caps[index], FREQ_QOS_MAX, FREQ_QOS_MAX_DEFAULT_VALUE);
		freq_qos_add_request(&policy->constraints, &floors[index], FREQ_QOS_MIN, FREQ_QOS_MIN_DEFAULT_VALUE);
		cpufreq_cpu_put(policy);
	}
	controls = debugfs_create_dir("hardware", NULL);
	debugfs_create_file_unsafe("cap_khz", 0200, controls, caps, &request_file);
	debugfs_create_file_unsafe("floor_khz", 0200, controls, floors, &request_file);
	debugfs_create_u64("overshoot_khz", 0600, controls, &overshoot_khz);
	debugfs_create_u64("millidegrees", 0600, controls, &millidegrees);
	if (pstate)
		return 0;

	gpu = platform_device_register_simple("17000000.gpu", PLATFORM_DEVID_NONE, NULL, 0);
	for (index = 0; index < ARRAY_SIZE(gpu_rates); index++)
		dev_pm_opp_add(&gpu->dev, gpu_rates[index], 0);
	gpu_clock = devfreq_add_device(&gpu->dev, &gpu_profile, DEVFREQ_GOV_SIMPLE_ONDEMAND, NULL);
	cooler = devfreq_cooling_register(gpu_clock);
	zone = thermal_zone_device_register("gpu-thermal", 1, 0, NULL, &zone_calls, NULL, 100, 100);
	add_bpmp();
	return thermal_zone_device_enable(zone);
}

static void __exit hardware_exit(void)
{
	int cpu;

	debugfs_remove(controls);
	if (!pstate) {
		debugfs_remove(bpmp);
		thermal_zone_device_unregister(zone);
		devfreq_cooling_unregister(cooler);
		devfreq_remove_device(gpu_clock);
		dev_pm_opp_remove_all_dynamic(&gpu->dev);
		platform_device_unregister(gpu);
	}
	for (cpu = 0; cpu < CPUS; cpu++)
		if (freq_qos_request_active(&caps[cpu])) {
			freq_qos_remove_request(&caps[cpu]);
			freq_qos_remove_request(&floors[cpu]);
		}
	cpufreq_unregister_driver(pstate ? &pstate_driver : &table_driver);
}

module_init(hardware_init);
module_exit(hardware_exit);
MODULE_LICENSE("Dual MIT/GPL");
