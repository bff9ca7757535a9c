"""3D formats that cannot be read, with the way to convert each. A batch reports these files as unreadable."""

_BLENDER_EXPORT = "then choose File > Export > glTF 2.0"
_MODEL_SUFFIXES = (
    ".3dm .3ds .3mf .abc .ac .amf .b3d .bgeo .c4d .dae .drc .hip .iqm .lwo .lws .lxo .ma .max .mb .md2 .md3 "
    ".md5mesh .mdl .mesh .ms3d .pmx .skp .smd .u3d .uasset .vox .vrm .vrml .vtk .vtp .vtu .wrl .x .x3d .x3db "
    ".zpr .ztl"
)
_CAD_SUFFIXES = (
    ".brep .catpart .dwg .dxf .f3d .fcstd .iam .ifc .iges .igs .ipt .jt .prt .rfa .rvt .sat .scad .sldasm "
    ".sldprt .step .stp .x_b .x_t"
)
_SCAN_SUFFIXES = ".e57 .fls .las .laz .ptx .rcp .rcs .splat .spz .xyzn .xyzrgb"

CONVERSION_ADVICE = {
    ".fbx": f"FBX cannot be read; to convert it, use File > Import > FBX in Blender, {_BLENDER_EXPORT}",
    ".blend": f"a .blend file cannot be read; to convert it, open it in Blender, {_BLENDER_EXPORT}",
    **dict.fromkeys(
        (".usd", ".usda", ".usdc", ".usdz"),
        f"USD cannot be read; to convert it, use File > Import in Blender, {_BLENDER_EXPORT}",
    ),
    **{
        suffix: f"a {suffix} file cannot be read; convert it to {target}"
        for suffixes, target in (
            (_MODEL_SUFFIXES, ".glb or .obj"),
            (_CAD_SUFFIXES, "a mesh in .obj or .stl"),
            (_SCAN_SUFFIXES, ".ply or .xyz"),
        )
        for suffix in suffixes.split()
    },
}
