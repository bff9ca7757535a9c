"""Point lists in many layouts give the same points, or an error that names the cause."""

import numpy as np
import pytest

from ustnet_jax.errors import UserError
from ustnet_jax.formats import read_shape

POINTS = [[1.5, -2.25, 3.0], [0.5, 4.75, -6.5], [7.25, 8.5, 0.125]]


def format_points(template, points=POINTS):
    return "".join(template.format(*point, i=i) + "\n" for i, point in enumerate(points, 1))


@pytest.fixture
def read_point_list(tmp_path):
    def read_point_list(text, encoding="utf-8"):
        (tmp_path / "points.csv").write_bytes(text.encode(encoding))
        return read_shape(tmp_path / "points.csv")

    return read_point_list


@pytest.mark.parametrize(
    "text",
    [
        "Chair 12, scanned 2024-03-01\n\nx,y,z\nm,m,m\n" + format_points("{},{},{}"),
        "Scan 12 2024\nOrigin 1.0 2.0 3.0\n" + format_points("{} {} {}"),
        "sep=;\nReport;;\n;;\nX (m);Y (m);Z (m)\n" + format_points("{};{};{}").replace(".", ",") + ";;\n",
        "X [mm] Y [mm] Z [mm]\n" + format_points("  {}   {}\t{} # checked"),
        "z,name,y,x\n" + format_points('{2},"leg, left",{1},{0}'),
        "nx,ny,nz,pos_x,pos_y,pos_z\n" + format_points("0,0,1,{},{},{}"),
        "Point ID\tNorthing\tEasting\tElevation\tCode\n" + format_points("{i}\t{1}\t{0}\t{2}\t"),
        "x,y,height,z\n" + format_points("{},{},9,{}"),
        "Normals_0,Points_0,Points_1,Points_2\n" + format_points("1,{},{},{}"),
        "# columns: t x y z\n" + format_points("0.5,{},{},{}"),
        '"x" "y" "z"\n' + format_points('"{i}" {} {} {}'),
        '"","V1","V2","V3"\n' + format_points('"{i}",{},{},{}'),
        "0,1,2\n" + format_points("{},{},{}"),
        "\t0\t1\t2\n" + format_points("{i}\t{}\t{}\t{}"),
        ",0,1,2,3\n" + format_points("7,{},{},{},1"),
        ",0,1,2,\n" + format_points("{i},{},{},{},"),
        'id,name,"x\n(m)",y,z\n' + format_points('{i},"left\n""leg"" 2",{},{},{}'),
        "id,name,X,Y,Z\n" + format_points("{i},Pünkt {i},{},{},{}").replace("-", "\N{MINUS SIGN}"),
        "a,b,c\n" + format_points("{},{},{}"),
        format_points("{i},{},{},{},kerb"),
        format_points("P{i} {} {} {}"),
        format_points('"{}","{}","{}"').replace(".", ","),
        format_points("({}, {}, {})"),
        format_points("{} , {} , {}"),
        format_points("{}|{}|{}"),
        format_points("{}\t\t{}\t{}"),
        format_points("{:.5E} {:.5E} {:.5E}").replace("E", "D"),
        format_points("{} {} {}").replace("-", "\N{MINUS SIGN}"),
        "2\n" + format_points("{} {} {}", POINTS[:2]) + "1\n" + format_points("{} {} {}", POINTS[2:]),
        "x,y,z\n" + format_points("{},{},{}", POINTS[:2]) + "x,y,z\n" + format_points("{},{},{}", POINTS[2:]),
        "id,x,y,z\n" + format_points("{i},{},{},{}") + "Total,9.25,11,-3.375\n",
    ],
)
def test_layout_gives_the_same_points(read_point_list, text):
    assert read_point_list(text).vertices.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n/a,2.5,3.5\n" + format_points("{},{},{}"), "line 1 "),
        ("x,y,z\n,2,3\n" + format_points("{},{},{}"), "line 2 "),
        ("x,y,z\n1.5,,\n" + format_points("{},{},{}"), "line 2 "),
        (format_points("{},{},{}") + "#N/A,1,2\n", "line 4 "),
        (format_points("{} {} {} 1 2 3") + "1 2 3 4\n", "4 columns where the others have 6"),
        (format_points("{};{};{}").replace(".", ",") + "1.5;2;3\n", "not written like the others"),
        ("4\n" + format_points("{} {} {}"), "declares 4 points but 3"),
        ("x,y,intensity\n" + format_points("{},{},{}"), "0 columns for z"),
        ("x,y,z,x\n" + format_points("{},{},{},1"), "2 columns for x"),
        ("time,a,b,c\n" + format_points("0.5,{},{},{}"), "unclear which"),
        ("lat,lon,alt\n" + format_points("{},{},{}"), "latitude"),
        (format_points("7,{},{},{}"), "x or a label"),
        (format_points("{},oak,{},{}"), "side by side"),
        ("0,1,2\n3,4,5\n6,7,9\n", "pandas"),
        ("1,234\t567\t12\n2,345\t890\t13\n", "thousands"),
        ("1.234;567;12\n2.345;890;13\n", "thousands"),
        ("x,y,z\n" + format_points("{},{},{}").replace(".", ","), "decimal commas"),
        ("12,5,3,625,-14,75\n7,25,-8,875,9,5\n", "both decimals and columns"),
        (format_points("{0} {1} {2} " * 20), "one point per row"),
        (format_points("v {} {} {}") + "f 1 2 3\n", "suffix .obj"),
        ("1,05,2,5,3,5\n-0,5,2,25,3,75\n", "both decimals and columns"),
        (format_points('{},{},{},"leg', POINTS[:1]) + format_points("{},{},{},seat"), "never closed"),
        ("(1.5),(2.5),3.5\n" + format_points("{},{},{}"), "minus sign"),
        (format_points("({2:.0f}9);{0};{1};7.5", abs(np.array(POINTS))), "minus sign"),
        (format_points("{},{},{}") + "(0.5),2.5,(1.5)\n" * 5, "minus sign"),
    ],
)
def test_invalid_or_ambiguous_point_list_is_rejected(read_point_list, text, cause):
    with pytest.raises(UserError, match=cause):
        read_point_list(text)


@pytest.mark.parametrize("seed", range(120))
def test_random_number_formats_are_parsed_exactly(read_point_list, seed):
    rng = np.random.default_rng(seed)

    def choose_option(*options):
        return options[rng.integers(len(options))]

    points = rng.normal(size=(choose_option(4, 40, 400), 3)) * choose_option(1, 1e3, 1e7)
    separator = choose_option(" ", "\t", ",", ";")
    decimal = choose_option(".", ",")
    thousands = choose_option("", "", ".", ",", "'")
    digits = choose_option(2, 4, 6)
    has_index = choose_option(True, False)
    has_header = choose_option(True, False)
    marks = str.maketrans({".": decimal, ",": "" if thousands == decimal else thousands})
    quote = '"' if separator == "," in (decimal, thousands) else choose_option("", '"')
    table = [[f"{value:,.{digits}f}".translate(marks) for value in point] for point in points]
    if has_index:
        table = [[str(i), *cells] for i, cells in enumerate(table)]
    if has_header:
        table.insert(0, ["Nº", "X", "Y", "Z"] if has_index else ["X", "Y", "Z"])
    lines = [separator.join(quote + cell + quote for cell in cells) for cells in table]
    text = choose_option("\n", "\r\n", "\r").join(
        [choose_option("", "Relevé de la chaise", "# Größe"), *lines, ""]
    )
    shape = read_point_list(text, choose_option("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    assert shape.vertices.tolist() == [[float(f"{value:.{digits}f}") for value in point] for point in points]


@pytest.mark.parametrize(
    "text",
    [
        format_points("{} {} {} 10 20 30"),
        format_points("{} {} {} -900 10 20 30"),
        "Blue,Green,Red,x,y,z\n" + format_points("30,20,10,{},{},{}"),
    ],
)
def test_color_columns_are_read(read_point_list, text):
    assert read_point_list(text).colors.tolist() == [[10, 20, 30, 255]] * 3


def test_normal_columns_are_not_read_as_colors(read_point_list):
    assert read_point_list(format_points("{} {} {} 0 0 1")).colors is None


def test_first_of_six_integer_columns_is_x(read_point_list):
    table = np.arange(30).reshape(5, 6) + 1
    assert (
        read_point_list(format_points("{} {} {} {} {} {}", table)).vertices.tolist() == table[:, :3].tolist()
    )
