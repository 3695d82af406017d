//! Who wrote a function: the program's authors, a library's, or the runtime's. A wait is laid to the first.

use super::plumbing::starts_as;
use crate::profile::{CodeKind, Function};

const JVMS_PACKAGES: &str = "java. javax. jdk. sun. com.sun.net. com.sun.jmx. com.sun.crypto. com.sun.org. kotlin. scala. \
    clojure. groovy.";
/// Nothing in a JVM says which archive a class is from, so these are the libraries that most programs wait through.
const JAVA_LIBRARIES: &str = "org.springframework. org.apache. org.eclipse. org.hibernate. org.postgresql. org.h2. \
    org.mariadb. org.jboss. org.xnio. io.netty. io.grpc. io.undertow. io.vertx. io.lettuce. com.zaxxer. com.mysql. \
    com.mongodb. com.google.common. com.fasterxml. ch.qos. okhttp3. okio. oracle.jdbc. reactor. redis.clients. akka. \
    kotlinx. jakarta.";
const GOS_PACKAGES: &str = "archive bufio bytes cmp compress container context crypto database debug encoding errors expvar \
    flag fmt go hash html image index internal io iter log maps math mime net os path plugin reflect regexp runtime slices \
    sort strconv strings sync syscall testing text time unicode unique vendor weak";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    /// It is other code, or a mark.
    Unknown,
    /// The runtime itself, and its standard library.
    Runtime,
    /// An installed package.
    Package,
    Program,
}

impl Author {
    pub fn of(Function { name, file, .. }: &Function, kind: CodeKind) -> Self {
        let (is_runtimes, is_packages) = match kind {
            CodeKind::Python => return Self::of_python(file),
            CodeKind::Java => (starts_as(JVMS_PACKAGES, name), starts_as(JAVA_LIBRARIES, name)),
            CodeKind::JavaScript => (file.starts_with("node:"), file.contains("/node_modules/")),
            CodeKind::Native if file.ends_with(".go") => {
                let import_path = name.split(['(', '[']).next().unwrap_or_default();
                let root = import_path.split_once('/').or_else(|| import_path.split_once('.')).map(|(root, _)| root);
                let is_standard = GOS_PACKAGES.split(' ').any(|it| Some(it) == root);
                // The compiler writes a function for each call of C.
                (is_standard || name.contains("._Cfunc_"), file.contains("@v") || file.contains("/vendor/"))
            }
            _ => return Self::Unknown,
        };
        match (is_runtimes, is_packages) {
            (true, _) => Self::Runtime,
            (_, true) => Self::Package,
            _ => Self::Program,
        }
    }

    fn of_python(path: &str) -> Self {
        // As in `lib/python3.12/`. The nearest folder that says anything decides.
        let folders: Vec<&str> = path.split('/').collect();
        let says = |pair: &[&str]| match pair {
            [_, "site-packages" | "dist-packages"] => Some(Self::Package),
            ["lib" | "lib64", version] if version.starts_with("python3") => Some(Self::Runtime),
            _ => None,
        };
        let otherwise = if path.starts_with("<frozen ") { Self::Runtime } else { Self::Program };
        folders.windows(2).rev().find_map(says).unwrap_or(otherwise)
    }
}
