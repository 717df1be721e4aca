//! Runs under memory budgets, on one device or several.

use sinograph::ndarray::Array3;
use sinograph::{Bindings, Device, DeviceKind, Error, Graph, Options, Plan, Target, compile};

use super::allocations::zeroed_by;
use super::{Outputs, device};

/// The device under test, so many times.
pub fn devices(count: usize) -> Device {
    Device::several(vec![device(); count]).unwrap()
}

pub fn target(budgets: &[u64]) -> Target {
    Target::new(device().kind(), 0).with_budgets(budgets.iter().copied())
}

/// The least budget that each of so many devices needs, and the peak of one with no limit.
pub fn range(g: &Graph, devices: usize, options: &Options) -> [u64; 2] {
    let resident = compile(g, &target(&[u64::MAX]), options).unwrap().peak_device_bytes();
    match compile(g, &target(&vec![0; devices]), options) {
        Err(Error::Budget { needed, .. } | Error::MatrixTooLarge { needed, .. }) => {
            [needed, resident.max(needed)]
        }
        other => panic!("nothing can fit no memory: {other:?}"),
    }
}

/// For each device a budget that lies a share of the way from the least to the resident peak.
pub fn between(g: &Graph, shares: &[f64], options: &Options) -> Target {
    let [least, resident] = range(g, shares.len(), options);
    target(&Vec::from_iter(
        shares.iter().map(|share| least + (share * (resident - least) as f64) as u64),
    ))
}

/// Checks the plan, runs it in a random legal order, and holds what it allocates to the budgets.
/// A GPU's memory is shared with other tests, so there the optional tests measure it instead.
/// The outputs have the shapes of those in `like`.
pub fn run_within(
    g: &Graph,
    target: &Target,
    options: &Options,
    inputs: &[(&str, &Array3<f32>)],
    like: &Outputs,
) -> (Outputs, Plan) {
    let device = devices(target.budgets().len());
    let plan = compile(g, target, options).unwrap();
    plan.check().unwrap();
    let mut outputs: Outputs = like
        .iter()
        .map(|(name, array)| (name.clone(), Array3::from_elem(array.dim(), f32::NAN)))
        .collect();
    let bindings =
        inputs.iter().fold(Bindings::new(), |bindings, &(name, array)| bindings.input(name, array));
    let bindings =
        outputs.iter_mut().fold(bindings, |bindings, (name, array)| bindings.output(name, array));
    let (loaded, arenas) = zeroed_by(|| device.load(&plan));
    loaded.unwrap().run_with(bindings.shuffled(plan.peak_device_bytes())).unwrap();

    if device.kind() == DeviceKind::Cpu {
        // The CPU takes one zeroed block for each device, and then the host's if that is not empty.
        let (own, host) = arenas.split_at(target.budgets().len());
        let fits = own.iter().zip(target.budgets()).all(|(taken, budget)| taken <= budget);
        assert!(
            fits && host.iter().sum::<u64>() <= target.host_budget(),
            "{arenas:?} of {target:?}"
        );
    }
    (outputs, plan)
}
