//! The means to declare a version's schema: saved types, each with the part of the model that it stands for.
//!
//! A change to the model breaks these conversions at compile time, and never a file that was already saved.

use std::collections::BTreeMap;

/// The saved form of a `Model`.
pub trait Saves<Model> {
    fn save(model: Model) -> Self;
    fn load(self) -> Model;
}

macro_rules! saved_as_it_is {
    ($($plain:ty),*) => {$(
        impl Saves<Self> for $plain {
            fn save(model: Self) -> Self {
                model
            }

            fn load(self) -> Self {
                self
            }
        }
    )*};
}
saved_as_it_is!(bool, u32, u64, usize, String, BTreeMap<String, u64>, BTreeMap<String, String>);

impl<Model, Saved: Saves<Model>> Saves<Option<Model>> for Option<Saved> {
    fn save(model: Option<Model>) -> Self {
        model.map(Saved::save)
    }

    fn load(self) -> Option<Model> {
        self.map(Saved::load)
    }
}

impl<Model, Saved: Saves<Model>> Saves<Vec<Model>> for Vec<Saved> {
    fn save(model: Vec<Model>) -> Self {
        model.into_iter().map(Saved::save).collect()
    }

    fn load(self) -> Vec<Model> {
        self.into_iter().map(Saved::load).collect()
    }
}

macro_rules! saved_tuple {
    ($($index:tt: $saved:ident for $model:ident),*) => {
        impl<$($model, $saved: Saves<$model>),*> Saves<($($model),*)> for ($($saved),*) {
            fn save(model: ($($model),*)) -> Self {
                ($($saved::save(model.$index)),*)
            }

            fn load(self) -> ($($model),*) {
                ($(self.$index.load()),*)
            }
        }
    };
}
saved_tuple!(0: S0 for M0, 1: S1 for M1);
saved_tuple!(0: S0 for M0, 1: S1 for M1, 2: S2 for M2);

/// Indexes into tables, saved as numbers.
macro_rules! saved_ids {
    ($($id:path),*) => {$(
        impl Saves<$id> for u32 {
            fn save(model: $id) -> Self {
                model.0
            }

            fn load(self) -> $id {
                $id(self)
            }
        }
    )*};
}
pub(super) use saved_ids;

/// A JSON object. Each line is `key: SavedType = the model's field`.
macro_rules! saved_object {
    ($saved:ident for $model:path { $($(#[$serde:meta])* $key:ident: $type:ty = $field:ident,)* }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub(super) struct $saved {
            $($(#[$serde])* $key: $type,)*
        }

        impl Saves<$model> for $saved {
            fn save(model: $model) -> Self {
                Self { $($key: Saves::save(model.$field),)* }
            }

            fn load(self) -> $model {
                $model { $($field: self.$key.load(),)* }
            }
        }
    };
}
pub(super) use saved_object;

/// One of some JSON strings. Each line is `"string" = the model's variant`.
macro_rules! saved_word {
    ($saved:ident for $model:path { $($word:literal = $variant:ident,)* }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        enum $saved {
            $(#[serde(rename = $word)] $variant,)*
        }

        impl Saves<$model> for $saved {
            fn save(model: $model) -> Self {
                use $model as Model;
                match model {
                    $(Model::$variant => Self::$variant,)*
                }
            }

            fn load(self) -> $model {
                use $model as Model;
                match self {
                    $(Self::$variant => Model::$variant,)*
                }
            }
        }
    };
}
pub(super) use saved_word;
