//! Nodes are much alike, so what they have in common is kept once. Sharing shows in nothing but memory.

use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use internment::ArcIntern;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub trait Shareable: Clone + Eq + Hash + Send + Sync + 'static {}

impl<T: Clone + Eq + Hash + Send + Sync + 'static> Shareable for T {}

/// A `T` that can be [shared](Self::share) with all that equal it, and is copied when it is next changed.
#[derive(Clone)]
pub struct Shared<T: Shareable>(Storage<T>);

#[derive(Clone)]
enum Storage<T: Shareable> {
    /// Even so, a clone is not copied until it is changed.
    Own(Arc<T>),
    Common(ArcIntern<T>),
}

impl<T: Shareable + Default> Shared<T> {
    pub fn share(&mut self) {
        if let Storage::Own(value) = &mut self.0 {
            self.0 = Storage::Common(ArcIntern::new(std::mem::take(Arc::make_mut(value))));
        }
    }
}

impl<T: Shareable> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        match &self.0 {
            Storage::Own(value) => value,
            Storage::Common(value) => value,
        }
    }
}

impl<T: Shareable> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        if let Storage::Common(value) = &self.0 {
            self.0 = Storage::Own(T::clone(value).into());
        }
        let Storage::Own(value) = &mut self.0 else { unreachable!("it has just been copied") };
        Arc::make_mut(value)
    }
}

impl<T: Shareable> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Storage::Own(value.into()))
    }
}

impl<T: Shareable + Default> Default for Shared<T> {
    fn default() -> Self {
        T::default().into()
    }
}

impl<I, T: Shareable + FromIterator<I>> FromIterator<I> for Shared<T> {
    fn from_iter<A: IntoIterator<Item = I>>(items: A) -> Self {
        T::from_iter(items).into()
    }
}

impl<'a, T: Shareable> IntoIterator for &'a Shared<T>
where
    &'a T: IntoIterator,
{
    type Item = <&'a T as IntoIterator>::Item;
    type IntoIter = <&'a T as IntoIterator>::IntoIter;

    fn into_iter(self) -> Self::IntoIter {
        self.deref().into_iter()
    }
}

impl<T: Shareable> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq::<T>(&**self, &**other) || **self == **other
    }
}

impl<T: Shareable> Eq for Shared<T> {}

impl<T: Shareable> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        T::hash(self, state);
    }
}

impl<T: Shareable + Debug> Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: Shareable + Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, serializer)
    }
}

impl<'de, T: Shareable + Deserialize<'de>> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_kept_once_until_one_changes() {
        let [mut a, mut b] = [vec![1], vec![1]].map(Shared::from);
        a.share();
        b.share();
        assert_eq!(a.as_ptr(), b.as_ptr());
        b.push(2);
        assert_eq!((&a[..], &b[..]), (&[1][..], &[1, 2][..]));
    }
}
