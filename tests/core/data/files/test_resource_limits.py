"""Large malformed files and decompression bombs, under CPU and memory limits."""

import gzip
import resource

import openpyxl
import pytest

from support.marks import mark_slow
from support.sites import run_cli

ROW = b"1,yes,no\n"


def write_gzip_bomb(path, prefix, pattern, megabytes):
    member = gzip.compress(pattern * (1_000_000 // len(pattern)))
    path.write_bytes(gzip.compress(prefix) + member * megabytes)


def write_stray_cell_workbook(path, address):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2], [3, 4]):
        book.active.append(row)
    book.active[address] = "x"
    book.save(path)


def write_csv_with_suffix(path, lines, repeat_count):
    path.write_bytes(b"a,b,c\n" + ROW * 300 + lines * repeat_count)


def write_wide_csv(path, column_count):
    path.write_text(2 * (",".join(f"c{n}" for n in range(column_count)) + "\n"))


@pytest.mark.parametrize(
    ("name", "write_file", "arguments", "message"),
    [
        ("x.csv.gz", write_gzip_bomb, (b"", b"a", 4000), "line 1 of x.csv.gz is longer than"),
        (
            "x.csv.gz",
            write_gzip_bomb,
            (b"a,b,c\n" + ROW * 10**5, b"a,", 4000),
            "line 100002 of x.csv.gz is longer",
        ),
        ("x.csv.gz", write_gzip_bomb, (b"a,b,c\n" + ROW, b"\n", 4000), "more than 16,777,216 rows"),
        (
            "x.xlsx",
            write_stray_cell_workbook,
            ["CQ1048576"],
            "stray cells far from its table, out to row 1048576",
        ),
        ("x.xlsx", write_stray_cell_workbook, ["XFD1048576"], "stray cells"),
        ("x.csv", write_wide_csv, [100_000], "100,000 columns; the limit is 1,000"),
        ("x.csv", write_wide_csv, [1_000_000], "at most 1,000 columns"),
        ("x.csv", write_csv_with_suffix, (b"1,2,3,4\n", 10**6), "line 302 of x.csv has more cells"),
        mark_slow(
            "x.csv",
            write_csv_with_suffix,
            (b"1,2,3,4\n", 10**7),
            "line 302 of x.csv has more cells",
        ),
        mark_slow(
            "x.csv", write_csv_with_suffix, (b"1,2\n", 10**7), "line 302 of x.csv has fewer cells"
        ),
        mark_slow(
            "x.csv", write_csv_with_suffix, (b'1,"2"3,4\n', 10**7), "line 302 of x.csv has a stray"
        ),
        mark_slow(
            "x.csv", write_csv_with_suffix, (b"1,2,\xe9\n", 10**7), "line 302 of x.csv is not UTF-8"
        ),
        mark_slow(
            "x.csv",
            write_csv_with_suffix,
            (ROW * 10**6 + b"1\n", 10),
            "line 1000302 of x.csv has fewer",
        ),
        mark_slow(
            "x.csv.gz", write_gzip_bomb, (b"a,b,c\n", ROW, 4000), "more than 16,777,216 rows"
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_refused_within_cpu_and_memory_limits(
    tmp_path, name, write_file, arguments, message
):
    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    write_file(tmp_path / name, *arguments)
    process = run_cli(
        "local",
        name,
        "--out",
        "out",
        check=False,
        cwd=tmp_path,
        new_interpreter=True,
        preexec_fn=set_resource_limits,
    )
    assert process.returncode == 2 and message in process.stderr
