//! Writes one array, plane by plane, as the dataset `/data`.

use std::path::Path;

use rust_hdf5::{H5Dataset, H5File, Result, VarLenUnicode};

use crate::io::output::Header;

pub(in crate::io) struct Writer {
    file: H5File,
    data: H5Dataset,
    planes: u64,
}

impl Writer {
    pub fn create(path: &Path, header: &Header) -> Result<Self> {
        let file = H5File::options().no_locking().create(path)?;
        let shape @ [_, rows, columns] = header.shape.map(|extent| extent as u64);
        let data = match header.calibration {
            Some(_) => {
                file.new_dataset::<u16>().shape(shape).chunk(&[1, rows, columns]).create("data")
            }
            None => {
                file.new_dataset::<f32>().shape(shape).chunk(&[1, rows, columns]).create("data")
            }
        }?;
        for (name, number) in
            ["add_offset", "scale_factor"].into_iter().zip(header.calibration.into_iter().flatten())
        {
            data.new_attr::<f64>().shape(()).create(name)?.write_numeric(&number)?;
        }
        if let Some(mm) = header.voxel_mm {
            // The second is where ImageJ's HDF5 plugin looks.
            for (name, sizes) in [("voxel_mm", mm), ("element_size_um", mm.map(|mm| 1e3 * mm))] {
                data.new_attr::<f64>().shape([3]).create(name)?.write_array(&sizes)?;
            }
        }
        if let Some(json) = &header.json {
            data.new_attr::<VarLenUnicode>().shape(()).create("sinograph")?.write_string(json)?;
        }
        Ok(Self { file, data, planes: 0 })
    }

    pub fn plane(&mut self, bytes: &[u8]) -> Result<()> {
        self.planes += 1;
        self.data.write_chunk(self.planes - 1, bytes)
    }

    pub fn close(self) -> Result<()> {
        drop(self.data);
        self.file.close_no_sync()
    }
}
