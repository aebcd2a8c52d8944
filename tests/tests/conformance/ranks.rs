//! Jobs on a GPU. The tests in `distributed` have the rest.

use cutensor::Device;
use cutensor_tests::ranks::{random_jobs, random_streams};

use crate::Target;

crate::on_gpu!(nvrtc_routed, hardware_routed, None; gpus_share_with_a_cpu host_operands_stream);

fn gpus_share_with_a_cpu(target: &Target) {
    let last = Device::cuda(cutensor::Installation::count_gpus() - 1).unwrap();
    random_jobs(0..6, &[target.device.clone(), last, Device::cpu_serial()]);
}

fn host_operands_stream(target: &Target) {
    random_streams(20..26, &target.device);
}
