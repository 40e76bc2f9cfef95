"""Tables as LaTeX, Markdown and CSV."""

import csv
import io

from resattn.plots.tables import as_csv, as_latex, as_markdown


def test_latex_has_minus_signs_in_numbers_and_hyphens_in_names():
    table = as_latex(list("abcd"), [["sparse-0.1", "-0.5 ± 1.0e-05", -2.0, "w=-1"]])
    assert r"sparse-0.1 & $-$0.5 $\pm$ 1.0e$-$05 & $-$2.0000 & w=$-$1" in table


def test_names_stay_text_in_a_typeset_table():
    rows = [[r"[a_b] & \input{x} 5% |<b>*", "1 ± 2"]]
    latex = r"{[}a\_b{]} \& \textbackslash{}input\{x\} 5\% \textbar{}\textless{}b\textgreater{}{*} & 1 $\pm$ 2"
    assert latex in as_latex(["runs", "score"], rows)
    assert r"| \[a\_b\] \& \\input{x} 5% \|\<b\>\* | 1 ± 2" in as_markdown(["runs", "score"], rows)


def test_a_signed_number_is_written_as_it_is_and_a_formula_is_not():
    numbers, formulas = ["-1", "+2", "-0.5", "-1e-05", "-1.5|2"], ["-1+1", "=1", "-A1", "-1|cmd", "@x"]
    (row,) = csv.reader(io.StringIO(as_csv([*numbers, *formulas], [])))
    assert row == [*numbers, *(f"'{text}" for text in formulas)]
