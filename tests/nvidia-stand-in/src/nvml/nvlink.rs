//! Where a GPU's NVLinks lead.

use std::ffi::c_uint;

use nvml_wrapper_sys::bindings::{self as sys, nvmlPciInfo_t, nvmlReturn_t};

use super::device::Handle;
use super::reply::{self, Error, Out};
use crate::LinkEnd;

/// What NVML gives as the address of a switch that is not on the host's bus.
const NO_ADDRESS: &str = "FFFFFFFF:FF:FF.0";

fn far_end(gpu: Handle, link: c_uint) -> Result<LinkEnd, Error> {
    gpu.ask(|gpu| match gpu.nvlinks.get(link as usize) {
        Some(end) => Ok(end.clone()),
        None if gpu.nvlinks.is_empty() => Err(Error::NotSupported),
        None => Err(Error::InvalidArgument),
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkState(
    gpu: Handle,
    link: c_uint,
    out: Out<c_uint>,
) -> nvmlReturn_t {
    let active = far_end(gpu, link).map(|end| !matches!(end, LinkEnd::Inactive));
    reply::value(out, active.map(c_uint::from))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkVersion(
    gpu: Handle,
    link: c_uint,
    out: Out<c_uint>,
) -> nvmlReturn_t {
    reply::value(
        out,
        far_end(gpu, link).and_then(|_| gpu.ask(|gpu| Ok(gpu.nvlink_version))),
    )
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkRemotePciInfo_v2(
    gpu: Handle,
    link: c_uint,
    out: Out<nvmlPciInfo_t>,
) -> nvmlReturn_t {
    let info = far_end(gpu, link).and_then(|end| match end {
        LinkEnd::Inactive => Err(Error::NotSupported),
        LinkEnd::Switch(None) => reply::pci_info(NO_ADDRESS, 0),
        LinkEnd::Switch(Some(address)) | LinkEnd::Gpu(address) => reply::pci_info(&address, 0),
    });
    reply::value(out, info)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkRemoteDeviceType(
    gpu: Handle,
    link: c_uint,
    out: Out<c_uint>,
) -> nvmlReturn_t {
    let kind = far_end(gpu, link).map(|end| match end {
        LinkEnd::Inactive => sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_UNKNOWN,
        LinkEnd::Gpu(_) => sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_GPU,
        LinkEnd::Switch(_) => sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH,
    });
    reply::value(out, kind)
}
