"""Results, as Markdown tables that also read well in a terminal."""


def print_table(title, titles, rows):
    rows = [[str(cell) for cell in row] for row in [titles, *rows]]
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in rows:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)
