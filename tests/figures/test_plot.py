"""A plot's PDF and its CSV, which come from one description."""

import csv
import io

import matplotlib

from bofl.figures import drawing
from bofl.figures.plot import Panel, Plot, Rule, Series, Shade, to_csv

NAMES = [r"$\nosuch$ costs $5", "_hidden", "=1+1"]
PLOT = Plot(
    "Every kind",
    "Round",
    [
        Panel(
            "Energy (J)",
            [
                Series(NAMES[0], "bar", [1, 2], [3.0, None]),
                Series(NAMES[1], "bar", [1, 2], [4.0, 5.0], hatch="/"),
                Series(NAMES[2], "line", [1, 2], [1.0, 2.0], low=[0.5, None], high=[1.5, None]),
            ],
            [Rule("target", y=6.0)],
        ),
        Panel("Node", [Series("training", "spans", [1.0], ["$a^$"], x_end=[1.5])]),
    ],
    "integer",
    shades=[Shade("late", "#fdebd0", [(1.5, 2.5)])],
)


def test_a_pdf_embeds_truetype_fonts_whatever_the_users_settings_and_is_the_same_each_time():
    with matplotlib.rc_context({"pdf.fonttype": 3, "text.usetex": True}):
        written = drawing.to_pdf(PLOT)
    assert (b"/FontFile2" in written, b"/Type3" in written) == (True, False)
    assert b"/MediaBox [ 0 0 244.8 " in written  # 3.4 inches
    assert written == drawing.to_pdf(PLOT)


def test_bars_are_stacked_and_names_are_drawn_as_they_are_written():
    drawn = drawing.figure(PLOT)
    assert [text.get_text() for text in drawn.legends[0].get_texts()] == [*NAMES, "target", "late", "training"]
    upper = drawn.axes[0].collections[1].get_paths()
    assert [(box.vertices[:, 1].min(), box.vertices[:, 1].max()) for box in upper] == [(3, 7), (0, 5)]


def test_the_csv_has_all_that_is_drawn():
    assert list(csv.reader(io.StringIO(to_csv(PLOT)))) == [
        ["quantity", "series", "Round", "value", "until", "low", "high"],
        ["Energy (J)", NAMES[0], "1", "3.0", "", "", ""],
        ["Energy (J)", NAMES[0], "2", "", "", "", ""],
        ["Energy (J)", "_hidden", "1", "4.0", "", "", ""],
        ["Energy (J)", "_hidden", "2", "5.0", "", "", ""],
        ["Energy (J)", "'=1+1", "1", "1.0", "", "0.5", "1.5"],
        ["Energy (J)", "'=1+1", "2", "2.0", "", "", ""],
        ["Energy (J)", "target", "", "6.0", "", "", ""],
        ["Node", "training", "1.0", "$a^$", "1.5", "", ""],
        ["", "late", "1.5", "", "2.5", "", ""],
    ]


def test_times_are_iso_8601_in_the_csv_and_dates_on_the_axis():
    plot = Plot("Power", "", [Panel("Power (W)", [Series("a", "step", [86_400.0, 86_460.0], [4, 5])])], "time")
    assert to_csv(plot).splitlines()[1] == "Power (W),a,1970-01-02T00:00:00.000000+00:00,4"
    assert drawing.figure(plot).axes[0].lines[0].get_xdata()[0] == 1


def test_a_logarithmic_axis_is_labelled_in_powers_of_ten():
    plot = Plot("Loss", "Round", [Panel("Loss", [Series("", "line", [1, 2], [2e2, 5e-3])], log=True)])
    labels = {one.get_position()[1]: one.get_text() for one in drawing.figure(plot).axes[0].get_yticklabels()}
    assert [labels[value] for value in (0.01, 1, 100)] == ["10⁻²", "10⁰", "10²"]
