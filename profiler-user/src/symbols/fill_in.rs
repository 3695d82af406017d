//! Names for a saved profile, from debug files that were not there when it was recorded.

use std::collections::BTreeMap;
use std::mem::take;
use std::path::Path;
use std::sync::Arc;

use super::Options;
use super::catalog::Catalog;
use super::debug_files::by_build_id;
use super::file_names::FileNames;
use crate::process::Binary;
use crate::profile::{CodeKind, Module, ModuleId, Profile};

/// Names the frames that have no name. Only a build ID shows that a file is still the one that was profiled.
pub fn fill_in(profile: &mut Profile, options: &Options) {
    let mut unnamed: BTreeMap<ModuleId, Vec<usize>> = BTreeMap::new();
    for (index, location) in profile.locations.iter().enumerate() {
        if let Some(function) = location.lines.first().map(|line| &profile[line.function])
            && !function.named
            && profile[function.module].kind == CodeKind::Native
        {
            unnamed.entry(function.module).or_default().push(index);
        }
    }
    let mut catalog = Catalog::of(take(&mut profile.modules), take(&mut profile.functions));
    let mut notes = Vec::new();
    for (module, locations) in unnamed {
        let Some(binary) = find(&catalog.modules[module.0 as usize], options) else { continue };
        let names = FileNames::open(&Arc::new(binary), options);
        notes.extend(names.note());
        let mut all_named = true;
        for index in locations {
            let address = profile.locations[index].address;
            let frames = names.frames(address);
            all_named &= frames[0].named;
            if frames[0].named {
                profile.locations[index] = catalog.location(module, address, frames, String::new);
            }
        }
        if all_named {
            catalog.modules[module.0 as usize].unnamed_hint = None;
        }
    }
    (profile.modules, profile.functions) = (catalog.modules, catalog.functions);
    options.note_failures(profile);
    super::add_notes(profile, notes);
}

fn find(module: &Module, options: &Options) -> Option<Binary> {
    let pairs = module.build_id.as_bytes().chunks(2);
    let id: Vec<u8> =
        pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect::<Option<_>>()?;
    let (id, path) = ((id.len() >= 2).then_some(id)?, Path::new(&module.path));
    Binary::at(path).ok().filter(|binary| binary.build_id() == Some(&id)).or_else(|| by_build_id(&id, path, options))
}
