"""Other libraries' side of the file tests: `formats.py write|check FOLDER`."""

import json
import sys
from pathlib import Path

import h5py
import hdf5plugin
import mrcfile
import numpy as np
import tifffile

# `formats.rs` has the same.
PATTERN = np.fromfunction(lambda i, j, k: (31 * i + 7 * j + 3 * k) % 101, (7, 37, 45))


def write_tiffs(folder):
    def tiff(name, dtype="u2", **options):
        options.setdefault("photometric", "minisblack")
        tifffile.imwrite(folder / name, PATTERN.astype(dtype), **options)

    for dtype in ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"]:
        tiff(f"{dtype}.tif", dtype)
        tiff(f"{dtype}-big-endian.TIF", dtype, byteorder=">")
        tiff(f"{dtype}-big-endian-deflate.tiff", dtype, byteorder=">", compression="zlib")
    for compression in ["lzw", "zlib", "zstd", "packbits"]:
        tiff(f"{compression}.tif", compression=compression, rowsperstrip=5)
        tiff(f"{compression}-tiled.tif", compression=compression, tile=(16, 32))
    for dtype in ["u2", "f4"]:
        tiff(f"{dtype}-predictor.tif", dtype, compression="zlib", predictor=True, tile=(16, 16))
        tiff(f"{dtype}-white.tif", dtype, photometric="miniswhite")
        tiff(f"{dtype}-white-lzw.tif", dtype, photometric="miniswhite", compression="lzw")
    for bits in [10, 12, 14]:
        tiff(f"{bits}-bits.tif", bitspersample=bits)
    tiff("tiled.tif", tile=(16, 16))
    tiff("bigtiff.tif", bigtiff=True, byteorder=">", rowsperstrip=3)
    tiff("imagej.tif", imagej=True)
    tiff("imagej-one-page.tif", imagej=True, truncate=True, byteorder=">")
    tiff("palette.tif", "u1", photometric="palette", colormap=np.zeros((3, 256), "u2"))
    with tifffile.TiffWriter(folder / "thumbnails.tif") as file:
        for image in PATTERN.astype("u2"):
            file.write(image, compression="zlib")
            file.write(np.zeros((4, 4, 3), "u1"), subfiletype=1)


def write_hdf5(folder):
    filters = {
        "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
        "lzf": {"compression": "lzf"},
        "lz4": hdf5plugin.LZ4(),
        "zstd": hdf5plugin.Zstd(),
        "blosc": hdf5plugin.Blosc(),
        "bitshuffle": hdf5plugin.Bitshuffle(),
    }
    for name, options in filters.items():
        for chunks in [(1, 37, 45), (3, 8, 16), (7, 1, 45)]:
            with h5py.File(folder / f"{name}-{chunks[0]}.h5", "w") as file:
                file.create_dataset("a/b", data=PATTERN.astype("u2"), chunks=chunks, **options)
    for index, dtype in enumerate(["u1", ">u2", "i4", "u4", "i8", "f2", ">f4", "f8"]):
        with h5py.File(folder / f"type-{index}.hdf5", "w", libver="latest") as file:
            file["data"] = PATTERN.astype(dtype)
    (folder / "parts").mkdir()
    layout = h5py.VirtualLayout(PATTERN.shape, "u2")
    for first in [0, 1]:
        with h5py.File(folder / f"parts/{first}.h5", "w") as file:
            part = file.create_dataset("d", data=PATTERN[first::2].astype("u2"), compression="gzip")
            layout[first::2] = h5py.VirtualSource(f"{first}.h5", "d", part.shape)
    with h5py.File(folder / "parts/virtual.h5", "w") as file:
        file.create_virtual_dataset("entry/data", layout)
    with h5py.File(folder / "linked.nxs", "w") as file:
        file["data"] = h5py.ExternalLink("parts/virtual.h5", "/entry/data")


def write(folder):
    write_tiffs(folder)
    write_hdf5(folder)
    for index, dtype in enumerate(["u1", "i1", ">i2", "u4", "i8", "f2", ">f4", "f8"]):
        for order in "CF":
            np.save(folder / f"{index}{order}.npy", PATTERN.astype(dtype, order=order))
    for index, dtype in enumerate(["i1", "i2", "u2", "f2", "f4", ">f4"]):
        with mrcfile.new(folder / f"{index}.mrc", PATTERN.astype(dtype)) as file:
            file.set_extended_header(np.zeros(40 * index, "V1"))
    (folder / "masks").mkdir()
    for compression in ["none", "zlib"]:
        tifffile.imwrite(folder / f"masks/{compression}.tif", PATTERN > 50, compression=compression)


def check(folder):
    """Each output holds the pattern over 100, in voxels of 3 x 0.2 x 0.00065 mm."""
    for kind, error in [("f32", 1e-7), ("u16", 0.51 / 65535)]:
        stem = folder / kind
        with tifffile.TiffFile(f"{stem}.tif") as file:
            tiff, imagej, tags = file.asarray(), file.imagej_metadata, file.pages[0].tags
            assert np.array_equal(tiff, [page.asarray() for page in file.pages])
            per_mm = [np.divide(*tags[name].value) for name in ["YResolution", "XResolution"]]
        assert np.allclose(per_mm, [5, 1 / 0.00065], rtol=1e-6)
        assert (imagej["unit"], imagej["spacing"]) == ("mm", 3)
        with h5py.File(f"{stem}.h5") as file:
            hdf5, attributes = file["data"][()], dict(file["data"].attrs)
        assert np.allclose(attributes["element_size_um"], [3000, 200, 0.65])
        slices = tifffile.imread(sorted(stem.glob("*.tif")))
        found = {".tif": tiff, ".h5": hdf5, ".npy": np.load(f"{stem}.npy"), "": slices}
        for ending, stored in found.items():
            notes = json.loads(Path(f"{stem}{ending}.meta.json").read_text())
            offset, scale = notes["data"]["offset"], notes["data"]["scale"]
            assert stored.dtype == {"f32": "f4", "u16": "u2"}[notes["data"]["type"]]
            assert np.abs(offset + scale * stored - PATTERN / 100).max() <= error, ending
            assert json.loads(attributes["sinograph"]) == notes
        assert (imagej.get("c0", 0), imagej.get("c1", 1)) == (offset, scale)
        assert (attributes.get("add_offset", 0), attributes.get("scale_factor", 1)) == (offset, scale)


def check_large(folder):
    """Each plane holds its number."""
    with tifffile.TiffFile(folder / "large.tif") as file:
        assert file.is_imagej and not file.is_bigtiff
    stack = tifffile.memmap(folder / "large.tif", mode="r")
    assert stack.shape == (257, 2048, 2048)
    assert np.array_equal(stack[:, -1, -1], np.arange(257))


if __name__ == "__main__":
    {"write": write, "check": check, "check_large": check_large}[sys.argv[1]](Path(sys.argv[2]))
