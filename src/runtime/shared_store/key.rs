//! Keys that carry the type of their value, so that a writer and its readers cannot disagree.
//!
//! Key names and the JSON of their values are a stored format.

use std::borrow::Cow;
use std::marker::PhantomData;

/// The key of one entry, whose value is a `T`.
pub struct Key<T> {
    name: Cow<'static, str>,
    value_type: PhantomData<fn() -> T>,
}

impl<T> Key<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { name: Cow::Borrowed(name), value_type: PhantomData }
    }

    pub fn as_str(&self) -> &str {
        &self.name
    }
}

/// A family of keys, such as `zone/NAME`, whose values are each a `T`.
pub struct KeyPrefix<T> {
    prefix: &'static str,
    value_type: PhantomData<fn() -> T>,
}

impl<T> KeyPrefix<T> {
    pub const fn new(prefix: &'static str) -> Self {
        Self { prefix, value_type: PhantomData }
    }

    pub fn to_key(&self, suffix: &str) -> Key<T> {
        Key { name: [self.prefix, suffix].concat().into(), value_type: PhantomData }
    }

    pub fn as_str(&self) -> &'static str {
        self.prefix
    }
}
