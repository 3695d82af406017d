//! An open file: its kind, and its path as the waiting thread sees it.

use profiler_common::fields::Field;
use profiler_common::records::{id, object};

use super::draft::{Draft, Walk};
use super::sockets;
use crate::helpers::{Flow, mix};
use crate::task::Pointer;

/// The top four bits of a file's mode.
pub const FIFO: u8 = 1;
const CHARACTER_DEVICE: u8 = 2;
pub const SOCKET: u8 = 12;

/// Of `Draft::file`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn describe_file(index: u64) -> u64 {
    let Some(draft) = Draft::at(index).filter(|draft| draft.file != 0) else { return id::NONE };
    let (file, file_type) = (Pointer(draft.file), Pointer(draft.file).file_type());
    if file_type == SOCKET {
        return sockets::describe(sockets::sock_of(file), draft);
    }
    let dentry = file.follow(Field::Dentry);
    let parent = dentry.follow(Field::DentryParent);
    // Such a file is in no folder. Its dentry is named after its kind, or not at all.
    let is_anonymous = parent == dentry && dentry != file.follow(Field::FileMount).follow(Field::MountRoot);
    draft.record.kind = match file_type {
        FIFO => object::PIPE,
        CHARACTER_DEVICE => object::DEVICE,
        _ if is_anonymous => object::EVENT,
        _ => object::FILE,
    };
    if is_anonymous {
        let name = dentry.read(Field::DentryName);
        let first_bytes = if file_type == FIFO { 0 } else { crate::helpers::read_kernel(name) };
        return draft.introduce(first_bytes, |draft| _ = (file_type != FIFO).then(|| draft.add_part(name)));
    }
    (draft.place, draft.mount) = (dentry.0, file.read(Field::FileMount));
    // Dentries and inode numbers are both reused, and a dentry can be renamed.
    let inode = file.follow(Field::Inode);
    let mut hash = mix(mix(dentry.0, draft.mount), inode.read(Field::InodeNumber));
    hash = mix(mix(hash, inode.read::<u32>(Field::InodeGeneration).into()), dentry.read(Field::DentryHash));
    hash = mix(mix(hash, parent.0), parent.read(Field::DentryHash));
    hash = mix(hash, Pointer(draft.task).follow(Field::Folders).read(Field::RootDentry));
    draft.introduce(hash, Draft::add_parts::<Path>)
}

/// Towards the thread's root, as the kernel's `prepend_path` goes.
struct Path;

impl Walk for Path {
    #[inline(always)]
    fn step(draft: &mut Draft) -> Flow {
        let (dentry, mount, folders) =
            (Pointer(draft.place), Pointer(draft.mount), Pointer(draft.task).follow(Field::Folders));
        if dentry == folders.follow(Field::RootDentry) && mount == folders.follow(Field::RootMount) {
            return Flow::Break;
        }
        if dentry == mount.follow(Field::MountRoot) {
            let mount = mount.container(Field::MountPublic);
            let parent = mount.follow(Field::MountParent);
            (draft.place, draft.mount) = (mount.read(Field::MountPoint), parent.address_of(Field::MountPublic));
            return if parent == mount { Flow::Break } else { Flow::Continue };
        }
        draft.place = dentry.read(Field::DentryParent);
        if draft.place == dentry.0 { Flow::Break } else { draft.add_part(dentry.read(Field::DentryName)) }
    }
}
