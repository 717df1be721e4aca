"""A scan to a picture: python scan_to_picture.py SCAN PICTURE.png"""

import logging
import sys

import matplotlib.pyplot as plt
import numpy as np

import sinograph as sg

scan, picture = sys.argv[1:]
logging.basicConfig(format="%(message)s")
logging.getLogger("sinograph").setLevel(logging.INFO)

volume, summary = sg.reconstruct(scan, center="auto", rings=True, return_summary=True)
middle = volume[len(volume) // 2]
plt.imsave(picture, middle, cmap="gray", vmin=0, vmax=np.percentile(middle, 99.9), origin="lower")
print(
    f"{picture}: the middle of {volume.shape} voxels, with the axis on column {summary['center_column']:.2f}"
)
