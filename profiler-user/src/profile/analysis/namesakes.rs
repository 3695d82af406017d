//! Tells Python and JavaScript functions of one name apart, where their files have one name too: each app of a Django site has its
//! `views.py`.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::profile::{CodeKind, Function, Profile};

const MAX_FOLDERS: usize = 4;

/// By function: its name, with as many of its file's folders as set it apart.
pub(super) fn told_apart(profile: &Profile) -> Vec<Cow<'_, str>> {
    let mut names: Vec<Cow<str>> = profile.functions.iter().map(|function| Cow::from(&function.name)).collect();
    let has_file = |(_, function): &(usize, &Function)| {
        matches!(profile[function.module].kind, CodeKind::Python | CodeKind::JavaScript)
    };
    for folders in 1..=MAX_FOLDERS {
        // The file of each name, unless it has several.
        let mut files = FxHashMap::<Cow<str>, Option<&str>>::default();
        for (index, Function { file, .. }) in profile.functions.iter().enumerate().filter(has_file) {
            files.entry(names[index].clone()).or_insert(Some(file)).take_if(|known| known != file);
        }
        for (index, Function { file, full_name, .. }) in profile.functions.iter().enumerate().filter(has_file) {
            if files[&names[index]].is_none()
                && let Some((qualified, line)) = full_name.rsplit_once(file)
            {
                let start = file.rmatch_indices('/').nth(folders).map_or(0, |(slash, _)| slash + 1);
                names[index] = format!("{qualified}{}{line}", &file[start..]).into();
            }
        }
    }
    names
}
