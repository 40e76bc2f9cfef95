"""Label tables, as people make them."""

import openpyxl
from sets import images, write


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def labelled(heading, cells):
    rows = images("in/img", "x{n}.png", 2 * len(cells))
    write("in/l.csv", [f"image_name,{heading}", *(f"{row['s']},{cells[row['n'] // 2]}" for row in rows)])
