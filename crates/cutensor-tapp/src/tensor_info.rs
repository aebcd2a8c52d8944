//! A tensor's layout, as C builds it.

use std::ffi::c_int;
use std::sync::{Mutex, PoisonError};

use cutensor::{DType, TensorDescriptor};

use crate::failure::{Result, fail};
use crate::handles::{Kind, Table};
use crate::interface::{codes::*, types::*};

pub(crate) static INFOS: Table<Mutex<TensorInfo>> = Table::new(Kind::TensorInfo);

/// Extents and strides are set one after the other, so only a product checks them together.
pub(crate) struct TensorInfo {
    dtype: DType,
    extents: Vec<i64>,
    strides: Vec<i64>,
}

pub(crate) fn with_info<T>(
    name: &str,
    info: TAPP_tensor_info,
    action: impl FnOnce(&mut TensorInfo) -> Result<T>,
) -> Result<T> {
    action(&mut INFOS.get(name, info)?.lock().unwrap_or_else(PoisonError::into_inner))
}

pub(crate) fn checked_rank(modes: c_int) -> Result<usize> {
    let limit = TensorDescriptor::MAX_RANK;
    match usize::try_from(modes) {
        Ok(rank) if rank <= limit => Ok(rank),
        Ok(_) => fail!(CUTENSOR_TAPP_ERROR_INVALID, "{modes} modes are above the limit of {limit}"),
        Err(_) => fail!(CUTENSOR_TAPP_ERROR_NEGATIVE_MODES, "a tensor cannot have {modes} modes"),
    }
}

impl TensorInfo {
    pub(crate) fn new(datatype: TAPP_datatype, extents: &[i64], strides: &[i64]) -> Result<Self> {
        let dtype = match datatype {
            TAPP_F32 => DType::F32,
            TAPP_F64 => DType::F64,
            TAPP_C32 => DType::ComplexF32,
            TAPP_C64 => DType::ComplexF64,
            TAPP_F16 => DType::F16,
            TAPP_BF16 => DType::BF16,
            _ => {
                fail!(CUTENSOR_TAPP_ERROR_INVALID, "type is {datatype}, which is no TAPP_datatype")
            }
        };
        let mut info = Self { dtype, extents: Vec::new(), strides: strides.into() };
        info.set_extents(extents)?;
        Ok(info)
    }

    pub(crate) fn rank(&self) -> usize {
        self.extents.len()
    }

    pub(crate) fn extents(&self) -> &[i64] {
        &self.extents
    }

    pub(crate) fn strides(&self) -> &[i64] {
        &self.strides
    }

    pub(crate) fn set_rank(&mut self, modes: c_int) -> Result<()> {
        let rank = checked_rank(modes)?;
        self.extents.resize(rank, 1);
        self.strides.resize(rank, 0);
        Ok(())
    }

    pub(crate) fn set_extents(&mut self, extents: &[i64]) -> Result<()> {
        if extents.iter().any(|&extent| extent < 0) {
            fail!(
                CUTENSOR_TAPP_ERROR_NEGATIVE_EXTENT,
                "one of the extents {extents:?} is negative"
            );
        }
        self.extents = extents.into();
        Ok(())
    }

    pub(crate) fn set_strides(&mut self, strides: &[i64]) {
        self.strides = strides.into();
    }

    pub(crate) fn descriptor(&self) -> Result<TensorDescriptor> {
        Ok(TensorDescriptor::strided(&sizes(&self.extents)?, &sizes(&self.strides)?, self.dtype)?)
    }
}

/// `values` at the width of an address.
fn sizes<T: TryFrom<i64>>(values: &[i64]) -> Result<Vec<T>> {
    let size = |&value| match T::try_from(value) {
        Ok(size) => Ok(size),
        Err(_) => fail!(CUTENSOR_TAPP_ERROR_INVALID, "{value} elements cannot be addressed"),
    };
    values.iter().map(size).collect()
}
