//! Has inferno draw a flame graph. It colours and titles frames by name, whereas ours vary from bar to bar; so each
//! bar's name ends in a private-use character of its own, which is taken out of the finished picture.

use std::fmt::Write as _;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, FuncFrameAttrsMap, Options};

use super::Flame;
use crate::profile::analysis::printable;
use crate::views::page::shorten;
use crate::views::{embedded_json, escape_markup as escape, joined_scripts};

/// Marks, all of which `printable` keeps out of names.
const NEWLINE: char = '\u{f0000}';
const SUBTITLE: char = '\u{f0001}';
const FIRST_BAR: u32 = 0xf0002;
const SCRIPTS: [&str; 2] = [include_str!("../search.js"), include_str!("graph.js")];

pub fn write(flame: &Flame, out: &mut dyn Write) -> io::Result<()> {
    if flame.bars[0].weight == 0 {
        let [title, subtitle] = [&flame.title, &flame.subtitle].map(|text| escape(text));
        return writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="70" font-family="monospace"><text x="10" y="24" font-size="17">{title}</text><text x="10" y="48" font-size="12">{subtitle}</text></svg>"#
        );
    }
    let mut palette = PaletteMap::default();
    let mut titles = String::new();
    // Each bar on the path so far: its name for inferno, and the weight that none of its children has taken.
    let mut path: Vec<(String, u64)> = Vec::new();
    let mut lines = Vec::new();
    for ((number, bar), mark) in flame.bars.iter().enumerate().zip((FIRST_BAR..).filter_map(char::from_u32)) {
        close(&mut path, bar.depth, &mut lines);
        // To inferno `;` ends a frame, and "# " starts a comment.
        let name = shorten(bar.name.trim(), 200).replace(';', ":").replace("# ", "#\u{a0}");
        let key = if bar.depth == 0 { String::new() } else { format!("{name}{mark}") };
        let [r, g, b] = bar.colour;
        palette.insert(&key, Color { r, g, b });
        if let Some((_, own)) = path.last_mut() {
            *own -= bar.weight;
            let detail =
                if bar.detail.is_empty() { String::new() } else { format!("{NEWLINE}{}", shorten(&bar.detail, 2000)) };
            let size = bar.size.replace('(', "[").replace(')', "]");
            let _ =
                writeln!(titles, "{key}\tid=bar{number}\ttitle={} ({size}){detail}{mark}", shorten(&bar.name, 2000));
        }
        path.push((key, bar.weight));
    }
    close(&mut path, 1, &mut lines);

    let mut options = Options::default();
    options.title = shorten(&printable(&flame.title), 100);
    options.subtitle = Some(SUBTITLE.into());
    options.name_type = String::new();
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 252, g: 252, b: 250 }));
    (options.count_name, options.factor) = (SUBTITLE.into(), 0.0);
    options.min_width = 0.0;
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    options.func_frameattrs = FuncFrameAttrsMap::from_reader(titles.as_bytes())?;
    options.palette_map = Some(&mut palette);
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    finish(String::from_utf8(svg).map_err(io::Error::other)?, flame, out)
}

/// Ends the bars from `depth` on, each with a folded line for its own weight.
fn close(path: &mut Vec<(String, u64)>, depth: usize, lines: &mut Vec<String>) {
    while path.len() > depth {
        let own = path[path.len() - 1].1;
        if own > 0 {
            let keys: Vec<_> = path[1..].iter().map(|(key, _)| &**key).collect();
            lines.push(format!("{} {own}", keys.join(";")));
        }
        path.pop();
    }
}

fn finish(mut svg: String, flame: &Flame, out: &mut dyn Write) -> io::Result<()> {
    let mut legend = String::new();
    for (name, [r, g, b]) in &flame.legend {
        let _ = write!(legend, r#"<tspan dx="12" fill="rgb({r},{g},{b})">█</tspan> {name}"#);
    }
    let subtitle = format!(
        r##"<tspan y="39" font-size="11" fill="#555">{}<title>{}</title></tspan><tspan x="50%" y="54">{legend}</tspan>"##,
        escape(
            &flame
                .subtitle
                .char_indices()
                .nth(175)
                .map_or(flame.subtitle.clone(), |(end, _)| format!("{}…", &flame.subtitle[..end]))
        ),
        escape(&flame.subtitle),
    );
    // Its script labels a bar with the title; only the first line of ours is meant for that.
    let label = (r#""title").textContent.replace("#, r#""title").textContent.split("\n")[0].replace("#);
    // The root has no name by which to give it a title.
    let root = (format!("<title>all (0 {SUBTITLE}, 100%)<"), format!("<title>all ({})<", escape(&flame.bars[0].size)));
    for (old, new) in [label, label, ("opacity:0.1;", "opacity:0.6;"), (&root.0, &root.1)] {
        let start = memchr::memmem::find(svg.as_bytes(), old.as_bytes()).ok_or_else(|| unknown_picture(old))?;
        svg.replace_range(start..start + old.len(), new);
    }
    svg.truncate(svg.rfind("</svg>").ok_or_else(|| unknown_picture("</svg>"))?);
    // Every mark takes four bytes, and starts with one of these two.
    let mut written = 0;
    for start in memchr::memchr2_iter(0xf3, 0xf4, svg.as_bytes()) {
        let replacement = match svg[start..].chars().next() {
            Some(NEWLINE) => "\n",
            Some(SUBTITLE) => &subtitle,
            Some(mark) if u32::from(mark) >= FIRST_BAR => "",
            _ => continue,
        };
        out.write_all(&svg.as_bytes()[written..start])?;
        out.write_all(replacement.as_bytes())?;
        written = start + NEWLINE.len_utf8();
    }
    out.write_all(&svg.as_bytes()[written..])?;
    let (index, script) = (embedded_json(&flame.index)?, joined_scripts(&SCRIPTS));
    write!(out, r#"<metadata id="index"><![CDATA[{index}]]></metadata><script><![CDATA[{{{script}}}]]></script></svg>"#)
}

/// Another version of inferno may draw otherwise. Every test with a graph then fails.
fn unknown_picture(lacking: &str) -> io::Error {
    io::Error::other(format!("inferno's picture lacks {lacking:?}: build bprof with `--locked`"))
}
