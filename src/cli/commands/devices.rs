//! `sinograph devices`

use crate::Device;
use indicatif::BinaryBytes;

use crate::cli::console::{Outcome, print};

pub fn run() -> Outcome {
    print(describe(&Device::cpu())?)?;
    let libraries = Device::cuda_libraries();
    match Device::cuda_count() {
        Ok(0) => print("cuda    the driver shows no devices")?,
        Ok(count) => (0..count).try_for_each(|number| match Device::cuda(number) {
            Ok(device) => print(describe(&device)?),
            Err(error) => print(format!("cuda:{number}  unusable: {error}")),
        })?,
        Err(_) if libraries[..2].iter().any(|library| library.version.is_err()) => {}
        Err(error) => print(format!("cuda    unusable: {error}"))?,
    }
    libraries.iter().try_for_each(|library| match &library.version {
        Ok((major, minor)) => {
            let place = library.path.as_ref().map(|path| format!(", at {}", path.display()));
            print(format!("{}: found, {major}.{minor}{}", library.name, place.unwrap_or_default()))
        }
        Err(error) => print(format!("{}: missing: {error}", library.name)),
    })
}

fn describe(device: &Device) -> Outcome<String> {
    let (free, total) = device.memory()?;
    Ok(format!(
        "{device:<8}{}, {} free of {}",
        device.description(),
        BinaryBytes(free),
        BinaryBytes(total)
    ))
}
