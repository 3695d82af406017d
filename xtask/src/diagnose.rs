//! Plants a problem in each of some real servers, prints bprof's screen, and says whether its first row names it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

const PACKAGES: &str = "apache2-utils bindfs default-jdk-headless g++ golang-go iproute2 libc6-dbg libmemcached-tools make mariadb-server memcached nginx \
                        gunicorn postgresql python3-aiohttp python3-flask python3-psycopg2 redis-server redis-tools";
pub const RUST_JOBS: &str = "xtask/diagnose/Cargo.toml";

/// A function of `jobs.sh`, what it plants, and the words that the first row has to have.
const JOBS: [(&str, &str, &[&str]); 17] = [
    ("postgres_table", "PostgreSQL: one session keeps locking a table", &["LockRelationOid", "ended by postgres/"]),
    ("postgres_stuck", "PostgreSQL: it never lets go", &["LockRelationOid", "still waiting"]),
    (
        "mariadb_row",
        "MariaDB: one session keeps locking a row",
        &["[lock]", "ha_index_read_map", "held up by mariadbd/"],
    ),
    ("mariadb_disk", "MariaDB: its log is on a disk that takes 200 kB a second", &["[disk]", "ib_logfile0"]),
    ("nginx_upstream", "nginx: an upstream takes 200 ms", &["127.0.0.1:8081"]),
    ("nginx_calls", "The same, in `syscalls`", &["epoll_wait", "127.0.0.1:8081"]),
    ("redis_fsync", "Redis: `appendfsync always`", &["flushAppendOnlyFile"]),
    ("memcached_hogs", "memcached: four hogs on its CPU", &["waiting for a CPU", "sha1sum"]),
    ("tokio_blocking", "tokio: a task calls a blocking function", &["look_up_rate"]),
    ("rayon_mutex", "rayon: each item writes its result under one mutex", &["record", "RESULTS"]),
    ("make_serial", "`make -j2`: one step that all others need", &["running", "xz"]),
    ("gunicorn_gil", "gunicorn: a thread hogs the GIL", &["refresh_cache store.py"]),
    ("gunicorn_query", "gunicorn: a query is slow", &["fetch_orders store.py", "127.0.0.1:5432"]),
    ("asyncio_blocking", "aiohttp: a handler blocks the loop", &["look_up_rate rates.py", "127.0.0.1:8081"]),
    ("java_monitor", "Java: requests queue for a `synchronized` method", &["Inventory.reserve [lock]"]),
    ("node_blocking", "Node: a timer's function blocks the loop", &["rebuildIndex search.js"]),
    ("go_mutex", "Go, stripped: handlers queue for a mutex", &["main.updateStats [lock]"]),
];

/// The same for those whose problem is in time: the first stall, or what ran alone, has to have the words.
const TIMED_JOBS: [(&str, &str, &[&str]); 3] = [
    ("redis_keys", "Redis under load: a `KEYS` every 1.5 s", &["running in keysCommand"]),
    ("node_stalling", "Node under load: a timer's function every 1.5 s", &["running in rebuildIndex search.js"]),
    ("make_alone", "`make -j2`: compilers, then one step alone", &["Ran alone", "xz in lzma_code"]),
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the jobs with one of these in their name
    filters: Vec<String>,
    /// Save each job's profile in this folder
    #[arg(long)]
    keep: Option<PathBuf>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    ensure!(crate::is_root(sh)?, "it needs root: run `sudo -E env PATH=\"$PATH\" cargo xtask diagnose`");
    crate::packages::install(sh, PACKAGES)?;
    let (bprof, built) = (crate::release_binary(sh)?, crate::target_dir(sh).join("diagnose"));
    cmd!(sh, "cargo build --release --locked --manifest-path {RUST_JOBS} --target-dir {built}").run()?;
    let script = sh.current_dir().join("xtask/diagnose/jobs.sh");
    let _variables = [
        sh.push_env("BPROF", bprof),
        sh.push_env("BUILT", built.join("release")),
        sh.push_env("PROGRAMS", sh.current_dir().join("profiler-user/tests/programs")),
        sh.push_env("APPS", sh.current_dir().join("xtask/python")),
    ];

    let is_wanted = |name: &str| options.filters.is_empty() || options.filters.iter().any(|it| name.contains(it));
    let (mut table, mut missed) = (String::from("| planted | first row | names it |\n| --- | --- | --- |\n"), 0);
    let jobs = JOBS.map(|job| (job, first_row as fn(&str) -> String)).into_iter();
    let jobs = jobs.chain(TIMED_JOBS.map(|job| (job, first_moment as fn(&str) -> String)));
    for ((name, planted, words), answer) in jobs.filter(|((name, ..), _)| is_wanted(name)) {
        // Redis's job needs a real disk, which /tmp need not be on.
        let folder = tempfile::tempdir_in("/var/tmp")?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777))?;
        let _folder = sh.push_dir(folder.path());
        // In namespaces of its own, its ports are free and all its processes end with it.
        let job = cmd!(sh, "timeout 120 unshare --pid --fork --kill-child --mount-proc --net bash {script} {name}");
        let output = job.quiet().ignore_status().output()?;
        let screen =
            sh.read_file("out.txt").with_context(|| format!("{name}: {}", String::from_utf8_lossy(&output.stderr)))?;
        if let Some(keep) = &options.keep {
            sh.copy_file("out.pb.gz", std::path::absolute(keep)?.join(format!("{name}.pb.gz")))?;
        }
        let row = answer(&screen).replace(&format!("{}/", folder.path().display()), "");
        let names_it = words.iter().all(|word| row.contains(word));
        println!("\n## {planted}\n\n{screen}");
        table += &format!("| {planted} | `{row}` | {} |\n", if names_it { "yes" } else { "no" });
        missed += usize::from(!names_it);
    }
    print!("{table}");
    ensure!(missed == 0, "{missed} of the first rows do not name their problem");
    Ok(())
}

/// The first stall, or else the line on what ran alone.
fn first_moment(screen: &str) -> String {
    let stall = screen.lines().skip_while(|line| !line.starts_with("Longest stalls")).nth(1);
    let line = stall.or_else(|| screen.lines().find(|line| line.starts_with("Ran alone")));
    line.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Its share or its call, its place, and what it waited on.
fn first_row(screen: &str) -> String {
    let blocks: Vec<Vec<&str>> = screen.split("\n\n").map(|block| block.lines().collect()).collect();
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_continued = |line: &&&str| line.starts_with("       ");
    match &blocks[..] {
        [_, table, ..]
            if let [header, row, rest @ ..] = &table[..]
                && let Some(place) = header.find("where") =>
        {
            let share = row.split_whitespace().next().unwrap_or_default();
            let cells =
                row.get(place..).unwrap_or_default().split("  ").chain(rest.iter().take_while(is_continued).copied());
            format!(
                "{share} {}",
                cells
                    .map(|cell| words(cell.trim_end_matches(',')))
                    .filter(|cell| !cell.is_empty())
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        [_, _, details, ..] if let [row, rest @ ..] = &details[..] => {
            let lines = [row].into_iter().chain(rest.iter().take_while(is_continued)).map(|line| words(line));
            lines.filter(|line| !line.starts_with("slowest")).collect::<Vec<_>>().join(", ")
        }
        _ => String::new(),
    }
}
