//! Names, lines and inlined functions, for addresses in files that are built, stripped and split in every usual way.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bprof::process::{Binary, Root};
use bprof::profile::Profile;
use bprof::runtimes;
use bprof::symbols::{self, NativeFrame, Options, RawFrame, RuntimeProcess, Symbolizer};
use bprof::units::{ElfAddress, Nanos, Pid, VirtualAddress};
use object::{Object, ObjectSymbol};

use crate::support::Lab;

pub const WITH_DWARF: &str = "host named.c:10 > folded named.c:6";

/// `named.c`, built with debug information.
pub struct Named {
    pub lab: Lab,
    pub path: PathBuf,
    /// An address in `folded`, inlined into `host`.
    pub mark: u64,
    host: u64,
    pub build_id: String,
}

impl Named {
    pub fn build(flags: &[&str]) -> Self {
        let lab = Lab::new();
        let path = lab.path("named");
        lab.build("named.c", &[&["-g"], flags].concat());
        let binary = Binary::at(&path).unwrap();
        let id = binary.elf().unwrap().build_id().unwrap().unwrap_or_default();
        let build_id = id.iter().map(|byte| format!("{byte:02x}")).collect();
        Self { mark: address_of(&path, "mark"), host: address_of(&path, "host"), build_id, lab, path }
    }

    /// Moves the debug information to `named.debug`.
    pub fn split(self) -> Self {
        self.lab.sh("objcopy --only-keep-debug named named.debug; strip named");
        self
    }

    fn linked(self) -> Self {
        self.lab.sh("objcopy --add-gnu-debuglink=named.debug named");
        self
    }

    fn install(&self, folder: &str) {
        let (head, tail) = self.build_id.split_at(2);
        self.lab.sh(&format!("install -D named.debug {folder}/.build-id/{head}/{tail}.debug; rm named.debug"));
    }

    pub fn profile(&self, options: Options) -> Profile {
        profile_of(Binary::at(&self.path).unwrap(), &[self.mark], options)
    }

    fn frames(&self) -> String {
        describe(&self.profile(Options::default()), 0)
    }

    pub fn unnamed(&self) -> String {
        format!("named+{:#x}", self.host)
    }
}

pub fn address_of(path: &Path, name: &str) -> u64 {
    let binary = Binary::at(path).unwrap();
    let elf = binary.elf().unwrap();
    elf.symbols().chain(elf.dynamic_symbols()).find(|symbol| symbol.name() == Ok(name)).unwrap().address()
}

pub fn profile_of(binary: Binary, addresses: &[u64], options: Options) -> Profile {
    let binary = Arc::new(binary);
    let frame =
        |&address| RawFrame::Native(NativeFrame::InBinary { binary: binary.clone(), address: ElfAddress(address) });
    named_by(&mut Symbolizer::new(options), &addresses.iter().map(frame).collect::<Vec<_>>())
}

fn named_by(symbolizer: &mut Symbolizer, frames: &[RawFrame]) -> Profile {
    let locations = symbolizer.name(frames).into_iter().map(|naming| naming.location).collect();
    let mut profile = Profile { locations, ..Profile::default() };
    symbolizer.describe(&mut profile);
    profile
}

pub fn describe(profile: &Profile, location: usize) -> String {
    let lines = profile.locations[location].lines.iter().map(|line| {
        let function = &profile[line.function];
        match Path::new(&function.file).file_name() {
            Some(file) => format!("{} {}:{}", function.name, file.display(), line.number),
            None => function.name.clone(),
        }
    });
    lines.collect::<Vec<_>>().join(" > ")
}

fn function_at(path: &Path, address: u64) -> String {
    let profile = profile_of(Binary::at(path).unwrap(), &[address], Options::default());
    profile[profile.locations[0].lines[0].function].name.clone()
}

fn hint(profile: &Profile) -> &str {
    profile.modules[0].unnamed_hint.as_deref().unwrap_or_default()
}

#[test]
fn dwarf_gives_lines_and_inlined_functions() {
    for flags in [&[][..], &["-gdwarf-4"], &["-gz"], &["-Wl,--compress-debug-sections=zstd"], &["-no-pie"]] {
        assert_eq!(Named::build(flags).frames(), WITH_DWARF, "{flags:?}");
    }
}

#[test]
fn a_stripped_function_is_its_file_and_start() {
    let named = Named::build(&[]).split();
    let profile = named.profile(Options::default());
    assert_eq!(describe(&profile, 0), named.unnamed());
    assert!(!profile.functions[0].named);
    assert_eq!(hint(&profile), "named is stripped: install its debug symbols");
    assert_eq!(profile.modules[0].build_id, named.build_id);
}

#[test]
fn a_symbol_without_a_size_does_not_claim_its_neighbour() {
    let named = Named::build(&["-rdynamic"]);
    let [sizeless, neighbour] = ["sizeless", "neighbour"].map(|name| address_of(&named.path, name));
    named.lab.sh("strip named");
    assert_eq!(function_at(&named.path, sizeless + 1), "sizeless");
    assert_eq!(function_at(&named.path, neighbour + 1), format!("named+{neighbour:#x}"));
}

#[test]
fn a_body_in_the_vdso_is_named_after_the_export_that_jumps_to_it() {
    let named = Named::build(&["-rdynamic"]);
    let body = address_of(&named.path, "neighbour");
    named.lab.sh("strip named");
    let vdso = Binary::from_bytes("[vdso]", &fs::read(&named.path).unwrap()).unwrap();
    assert_eq!(describe(&profile_of(vdso, &[body + 1], Options::default()), 0), "forwarder");
}

#[test]
fn of_several_aliases_the_public_one_is_taken() {
    let named = Named::build(&["-static"]);
    for name in ["write", "malloc", "free", "puts"] {
        assert_eq!(function_at(&named.path, address_of(&named.path, name) + 1), name);
    }
}

#[test]
fn the_signal_trampoline_is_named() {
    let lab = Lab::new();
    let path = lab.path(&lab.build("frames.c", &["-static"]));
    assert_eq!(function_at(&path, address_of(&path, "__restore_rt")), "__restore_rt");
}

#[test]
fn plt_stubs_are_named_after_their_callees() {
    let layouts: [&[&str]; 6] = [
        &[],
        &["-fcf-protection", "-Wl,-z,ibtplt"],
        &["-Wl,-z,now"],
        &["-fuse-ld=mold"],
        &["-fuse-ld=lld", "-B/usr/lib/llvm-19/bin"],
        &["-static"],
    ];
    for flags in layouts {
        let named = Named::build(flags);
        let (binary, main) = (Binary::at(&named.path).unwrap(), address_of(&named.path, "main"));
        let code = iced_x86::Decoder::with_ip(64, binary.bytes_at(main), main, 0);
        let stub = code.into_iter().filter(|it| it.is_call_near()).nth(1).unwrap().near_branch64();
        assert_eq!(function_at(&named.path, stub + 1), "strlen@plt", "{flags:?}");
    }
}

#[test]
fn a_debug_link_is_followed() {
    for flags in [&[][..], &["-Wl,--build-id=none"]] {
        let named = Named::build(flags).split().linked();
        assert_eq!(named.frames(), WITH_DWARF);
        named.lab.sh("mkdir .debug; mv named.debug .debug");
        assert_eq!(named.frames(), WITH_DWARF);
    }
}

#[test]
fn a_stale_debug_file_leaves_the_symbol_table() {
    for flags in [&[][..], &["-Wl,--build-id=none"]] {
        let named = Named::build(flags);
        named.lab.sh("objcopy --only-keep-debug named named.debug; strip --strip-debug named");
        let named = named.linked();
        fs::copy(&Named::build(&[flags, &["-O0"]].concat()).path, named.path.with_extension("debug")).unwrap();
        assert_eq!(named.frames(), "host");
        assert!(named.profile(Options::default()).notes[0].contains("named.debug is for another build of named"));
        named.lab.sh("strip named");
        assert!(hint(&named.profile(Options::default())).contains("named.debug is for another build of named"));
    }
}

#[test]
fn a_debug_link_to_a_fifo_does_not_hang() {
    let named = Named::build(&[]).split().linked();
    named.lab.sh("rm named.debug; mkfifo named.debug named.dwp");
    assert_eq!(named.frames(), named.unnamed());
}

#[test]
fn a_debug_file_that_the_owner_cannot_read_is_not_used() {
    let named = Named::build(&[]).split().linked();
    named.lab.sh("chown 65534 named; chmod 600 named.debug");
    assert_eq!(named.frames(), named.unnamed());
    named.lab.sh("chmod 644 named.debug");
    assert_eq!(named.frames(), WITH_DWARF);
}

#[test]
fn debug_files_are_found_by_build_id() {
    let named = Named::build(&[]).split();
    named.install("usr/lib/debug");
    let debug_dirs = vec![named.lab.path("usr/lib/debug")];
    assert_eq!(describe(&named.profile(Options { debug_dirs, ..Options::default() }), 0), WITH_DWARF);

    let root = Arc::new(Root::at(named.lab.path("")).unwrap());
    let in_container = Binary::new(root.open("/named").unwrap(), "/named".into(), Some(root)).unwrap();
    assert_eq!(describe(&profile_of(in_container, &[named.mark], Options::default()), 0), WITH_DWARF);
}

#[test]
fn debug_files_that_come_later_fill_in_a_saved_profile() {
    let named = Named::build(&[]).split();
    let mut profile = named.profile(Options::default());
    named.install("later");
    // Another build has taken the program's place.
    fs::copy(&Named::build(&["-O0"]).path, &named.path).unwrap();
    symbols::fill_in(&mut profile, &Options::default());
    assert_eq!(describe(&profile, 0), named.unnamed());
    symbols::fill_in(&mut profile, &Options { debug_dirs: vec![named.lab.path("later")], debuginfod: None });
    assert_eq!((describe(&profile, 0).as_str(), hint(&profile)), (WITH_DWARF, ""));
}

#[test]
fn mini_debug_info_names_local_functions() {
    let named = Named::build(&[]).split();
    named.lab.sh("strip --strip-debug named.debug; xz named.debug");
    named.lab.sh("objcopy --add-section .gnu_debugdata=named.debug.xz named");
    assert_eq!(named.frames(), "host");
}

#[test]
fn what_dwz_moved_to_a_shared_file_is_found() {
    for form in ["", "--dwarf-5"] {
        let named = Named::build(&[]);
        named.lab.sh(&format!("cp named twin; dwz {form} -m shared.debug named twin"));
        assert_eq!(named.frames(), WITH_DWARF, "{form}");
        named.lab.sh("rm shared.debug");
        assert_eq!(named.frames(), "host");
        assert!(named.profile(Options::default()).notes[0].contains("shared.debug is missing"));
    }
}

#[test]
fn split_dwarf_is_found_in_its_package() {
    let named = Named::build(&["-gdwarf-4", "-gsplit-dwarf"]);
    named.lab.sh("dwp -e named -o named.dwp; rm *.dwo");
    assert_eq!(named.frames(), WITH_DWARF);
}

#[test]
fn a_file_that_was_overwritten_gives_no_names() {
    let named = Named::build(&[]);
    let binary = Binary::at(&named.path).unwrap();
    fs::write(&named.path, fs::read(&Named::build(&["-O0"]).path).unwrap()).unwrap();
    let profile = profile_of(binary, &[named.mark], Options::default());
    assert!(!profile.functions[0].named && hint(&profile).contains("overwritten"));
}

#[test]
fn go_is_named_from_its_own_table() {
    let lab = Lab::new();
    for flags in [&[][..], &["-buildmode=pie"], &["-buildmode=pie", "-ldflags=-linkmode=external"]] {
        let path = lab.path(&lab.build_go("spin", flags));
        let leaf = address_of(&path, "main.leaf");
        lab.sh("strip spin");
        let profile = profile_of(Binary::at(&path).unwrap(), &[leaf], Options::default());
        assert_eq!(describe(&profile, 0), "main.leaf spin.go:13", "{flags:?}");
    }
}

#[test]
fn a_perf_map_is_read_in_the_targets_root_once_it_is_there() {
    let lab = Lab::new();
    let root = Some(Arc::new(Root::at(lab.path("")).unwrap()));
    let runtime = runtimes::detect(&[Path::new("/jdk/libjvm.so")]);
    let process =
        Arc::new(RuntimeProcess { runtime, root, pid: Pid(4242), own_pid: 1, uid: 1000, ..Default::default() });
    let frames = [RawFrame::Runtime { site: process.site(VirtualAddress(0x1008), [Nanos(1); 2]), process }];
    let mut symbolizer = Symbolizer::live(Options::default());
    let mut profile = || named_by(&mut symbolizer, &frames);
    assert!(hint(&profile()).contains("jcmd 4242 Compiler.perfmap"));

    lab.sh("mkdir tmp; echo '0x1000 0x10 void App.run()' >tmp/perf-1.map; chown 1001 tmp/perf-1.map");
    assert_eq!(describe(&profile(), 0), "[jit]", "another user's file is not believed");
    lab.sh("chown 1000 tmp/perf-1.map");
    assert_eq!(describe(&profile(), 0), "App.run");
}

#[test]
fn debug_files_that_come_later_give_the_names() {
    let lab = Lab::new();
    let cpu = lab.build("cpu.c", &["-g", "-Wl,--build-id=0xabcdef01"]);
    lab.script("objcopy --only-keep-debug cpu names; strip cpu");
    assert_eq!(lab.record(&["oncpu", "-o", "p.pb.gz", "--", &cpu, "split"]).folded.under(&["sixty"]), 0);
    lab.script("mkdir -p debug/.build-id/ab; mv names debug/.build-id/ab/cdef01.debug");
    lab.record(&["report", "p.pb.gz", "--debug-dir", "debug"]).folded.check_split();
}
