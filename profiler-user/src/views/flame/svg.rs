//! Has inferno draw a flame graph. It colours and titles frames by name, whereas ours vary from bar to bar, and it takes
//! each bar's whole path as text. So to inferno a bar's name is one private-use character, which is replaced in the picture.

use std::fmt::Write as _;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options};

use super::{Bar, Flame};
use crate::profile::analysis::printable;
use crate::views::page::shorten;
use crate::views::{embedded_json, escape_markup as escape, joined_scripts};

/// Marks, all of which `printable` keeps out of names.
const SUBTITLE: char = '\u{f0000}';
const FIRST_BAR: u32 = 0xf0001;
const MARK_BYTES: usize = SUBTITLE.len_utf8();
/// inferno's default, in pixels.
const IMAGE_WIDTH: f64 = 1200.0;
const BYTES_OF_A_BAR: usize = 256;
const SCRIPTS: [&str; 2] = [include_str!("../search.js"), include_str!("graph.js")];

pub fn write(flame: &Flame, out: &mut dyn Write) -> io::Result<()> {
    if flame.bars[0].weight == 0 {
        let [title, subtitle] = [&flame.title, &flame.subtitle].map(|text| escape(text));
        return writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="70" font-family="monospace"><text x="10" y="24" font-size="17">{title}</text><text x="10" y="48" font-size="12">{subtitle}</text></svg>"#
        );
    }
    let (mut palette, mut lines) = (PaletteMap::default(), String::new());
    // The marks of the bars on the path so far, and the weight of each that none of its children has taken.
    let (mut path, mut own_weights) = (String::new(), Vec::new());
    for (bar, mark) in flame.bars.iter().zip((FIRST_BAR..).filter_map(char::from_u32)) {
        close(&mut path, &mut own_weights, bar.depth, &mut lines);
        let [r, g, b] = bar.colour;
        if let Some(own) = own_weights.last_mut() {
            *own -= bar.weight;
            palette.insert(mark, Color { r, g, b });
            path.extend([';', mark]);
        } else {
            palette.insert("", Color { r, g, b });
        }
        own_weights.push(bar.weight);
    }
    close(&mut path, &mut own_weights, 1, &mut lines);

    let mut options = Options::default();
    options.title = shorten(&printable(&flame.title), 100);
    options.subtitle = Some(SUBTITLE.into());
    options.name_type = String::new();
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 252, g: 252, b: 250 }));
    (options.count_name, options.factor) = (SUBTITLE.into(), 0.0);
    options.min_width = 0.0;
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    options.palette_map = Some(&mut palette);
    let mut svg = Vec::with_capacity(BYTES_OF_A_BAR * flame.bars.len());
    flamegraph::from_lines(&mut options, lines.lines(), &mut svg)?;
    let columns = IMAGE_WIDTH / (options.font_size as f64 * options.font_width);
    finish(String::from_utf8(svg).map_err(io::Error::other)?, flame, columns, out)
}

/// Ends the bars from `depth` on, each with a folded line for its own weight.
fn close(path: &mut String, own_weights: &mut Vec<u64>, depth: usize, lines: &mut String) {
    for own in own_weights.drain(depth.min(own_weights.len())..).rev() {
        if own > 0 {
            let _ = writeln!(lines, "{} {own}", &path[1..]);
        }
        path.truncate(path.len() - ";".len() - MARK_BYTES);
    }
}

/// Its script takes the last parentheses for the size.
fn title(bar: &Bar) -> String {
    let size = bar.size.replace('(', "[").replace(')', "]");
    let first_line = escape(&format!("{} ({size})", shorten(&bar.name, 2000)));
    if bar.detail.is_empty() { first_line } else { format!("{first_line}\n{}", escape(&shorten(&bar.detail, 2000))) }
}

fn fitted(name: &str, columns: usize) -> String {
    let cut = name.char_indices().nth(columns.saturating_sub(2)).filter(|_| name.chars().count() >= columns);
    escape(&cut.map_or(name.into(), |(end, _)| format!("{}..", &name[..end])))
}

/// `columns` is how many characters fit across the picture.
fn finish(mut svg: String, flame: &Flame, columns: f64, out: &mut dyn Write) -> io::Result<()> {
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
    let mut rest = &*svg;
    // Every mark starts with one of these two bytes.
    while let Some(start) = memchr::memchr2(0xf3, 0xf4, rest.as_bytes()) {
        let (before, mark, after) = (&rest[..start], &rest[start..][..MARK_BYTES], &rest[start + MARK_BYTES..]);
        let number = mark.chars().next().and_then(|mark| u32::from(mark).checked_sub(FIRST_BAR));
        let Some((number, bar)) = number.map(|it| (it, &flame.bars[it as usize])) else {
            write!(out, "{before}{}", if mark.starts_with(SUBTITLE) { &subtitle } else { mark })?;
            rest = after;
            continue;
        };
        match before.strip_suffix("><title>") {
            Some(group) => write!(out, r#"{group} id="bar{number}"><title>{}"#, title(bar))?,
            None => {
                let columns = columns * bar.weight as f64 / flame.bars[0].weight as f64;
                write!(out, "{before}{}", fitted(bar.name.trim(), columns as usize))?;
            }
        }
        rest = &after[after.find('<').ok_or_else(|| unknown_picture("<"))?..];
    }
    out.write_all(rest.as_bytes())?;
    let (index, script) = (embedded_json(&flame.index)?, joined_scripts(&SCRIPTS));
    write!(out, r#"<metadata id="index"><![CDATA[{index}]]></metadata><script><![CDATA[{{{script}}}]]></script></svg>"#)
}

/// Another version of inferno may draw otherwise. Every test with a graph then fails.
fn unknown_picture(lacking: &str) -> io::Error {
    io::Error::other(format!("inferno's picture lacks {lacking:?}: build bprof with `--locked`"))
}
