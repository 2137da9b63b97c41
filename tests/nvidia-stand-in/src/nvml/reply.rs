//! Hands results and errors back in NVML's forms.

use std::ffi::{c_char, c_uint};
use std::mem::MaybeUninit;

use nvml_wrapper_sys::bindings::{self as sys, nvmlPciInfo_t, nvmlReturn_t};

/// Where the caller wants a result.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Error {
    Uninitialized = sys::nvmlReturn_enum_NVML_ERROR_UNINITIALIZED,
    InvalidArgument = sys::nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT,
    NotSupported = sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED,
    NotFound = sys::nvmlReturn_enum_NVML_ERROR_NOT_FOUND,
    InsufficientSize = sys::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE,
    DriverNotLoaded = sys::nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED,
    Timeout = sys::nvmlReturn_enum_NVML_ERROR_TIMEOUT,
    GpuIsLost = sys::nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST,
}

pub fn status(result: Result<(), Error>) -> nvmlReturn_t {
    result.map_or_else(
        |error| error as nvmlReturn_t,
        |()| sys::nvmlReturn_enum_NVML_SUCCESS,
    )
}

pub fn value<T>(out: Out<T>, result: Result<T, Error>) -> nvmlReturn_t {
    status(result.and_then(|value| {
        out.ok_or(Error::InvalidArgument)?.write(value);
        Ok(())
    }))
}

/// # Safety
///
/// `buffer` is null, or `length` bytes may be written to it.
pub unsafe fn text(
    buffer: *mut c_char,
    length: c_uint,
    result: Result<String, Error>,
) -> nvmlReturn_t {
    status(result.and_then(|text| {
        let text = text + "\0";
        if buffer.is_null() {
            return Err(Error::InvalidArgument);
        }
        if text.len() > length as usize {
            return Err(Error::InsufficientSize);
        }
        // SAFETY: the buffer is not null and has room for the text.
        unsafe { buffer.copy_from_nonoverlapping(text.as_ptr().cast(), text.len()) };
        Ok(())
    }))
}

/// Domain, bus, device and function of an address in any of the forms that NVML takes.
pub fn pci_numbers(address: &str) -> Result<[u32; 4], Error> {
    let fields = address
        .split([':', '.'])
        .map(|field| u32::from_str_radix(field, 16).ok());
    match fields.collect::<Option<Vec<u32>>>().as_deref() {
        Some(&[domain, bus, device, function]) => Ok([domain, bus, device, function]),
        Some(&[bus, device, function]) => Ok([0, bus, device, function]),
        _ => Err(Error::InvalidArgument),
    }
}

pub fn pci_info(address: &str, pci_id: u32) -> Result<nvmlPciInfo_t, Error> {
    let [domain, bus, device, function] = pci_numbers(address)?;
    let rest = format!("{bus:02X}:{device:02X}.{function:X}");
    Ok(nvmlPciInfo_t {
        busIdLegacy: c_array(&format!("{domain:04X}:{rest}")),
        domain,
        bus,
        device,
        pciDeviceId: pci_id,
        pciSubSystemId: 0,
        busId: c_array(&format!("{domain:08X}:{rest}")),
    })
}

fn c_array<const LENGTH: usize>(text: &str) -> [c_char; LENGTH] {
    let mut array = [0; LENGTH];
    for (slot, byte) in array[..LENGTH - 1].iter_mut().zip(text.bytes()) {
        *slot = byte as c_char;
    }
    array
}
