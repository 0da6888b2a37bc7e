//! The first byte of each kind of item in an address, as `docs/redis-format.md` lists them.

pub const END: u8 = 0x00;
pub const BOOL: u8 = 0x01;
pub const U8: u8 = 0x02;
pub const U128: u8 = 0x06;
pub const I8: u8 = 0x07;
pub const I128: u8 = 0x0b;
pub const F32: u8 = 0x0c;
pub const F64: u8 = 0x0d;
pub const CHAR: u8 = 0x0e;
pub const STR: u8 = 0x0f;
pub const BYTES: u8 = 0x10;
pub const BYTE_SEQ: u8 = 0x11;
pub const NONE: u8 = 0x12;
pub const SOME: u8 = 0x13;
pub const UNIT: u8 = 0x14;
pub const UNIT_STRUCT: u8 = 0x15;
pub const NEWTYPE: u8 = 0x16;
pub const VARIANT: u8 = 0x17;
pub const SEQ: u8 = 0x18;
pub const SET: u8 = 0x19;
pub const TUPLE: u8 = 0x1a;
pub const TUPLE_STRUCT: u8 = 0x1b;
pub const MAP: u8 = 0x1c;
pub const STRUCT: u8 = 0x1d;

/// Not in any address: stands for `BYTES` that are 16 long.
pub const UUID: u8 = 0x80;

/// The width of an integer in bytes.
pub fn width(mark: u8) -> usize {
    1 << ((mark - U8) % (I8 - U8))
}
