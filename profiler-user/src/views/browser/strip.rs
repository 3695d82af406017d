//! A line that shows how busy the target was over time, with the stalls in colour.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

use crate::profile::analysis::Analysis;
use crate::views::units;

pub struct Strip {
    pub width: u16,
    /// Each with whether a stall reaches into it.
    columns: Vec<(char, bool)>,
    end: String,
}

const START: &str = " activity │";

impl Strip {
    pub fn new(analysis: &Analysis, width: u16) -> Self {
        let duration_ns = analysis.profile.duration_ns;
        let end = format!("│ {}", units::time(duration_ns));
        let steps = usize::from(width).saturating_sub(START.chars().count() + end.chars().count() + 1);
        let work = analysis.over_time(steps, |sample| !analysis.is_idle(sample));
        let bars = units::strip(work.iter().map(|weight| *weight as f64), work.iter().fold(1, |a, b| a.max(*b)) as f64);
        let mut columns: Vec<(char, bool)> = bars.chars().map(|bar| (bar, false)).collect();
        let column = |time: u64| (u128::from(time) * steps as u128 / (u128::from(duration_ns) + 1)) as usize;
        for stall in analysis.stalls() {
            let reached = columns.iter_mut().take(column(stall.end_ns) + 1).skip(column(stall.start_ns));
            reached.for_each(|(_, is_stalled)| *is_stalled = true);
        }
        Self { width, columns, end }
    }

    pub fn draw(&self, area: Rect, buffer: &mut Buffer) {
        let mut x = area.x;
        let mut put = |text: &str, style| x = buffer.set_stringn(x, area.y, text, usize::MAX, style).0;
        put(START, Style::new().dim());
        for (bar, is_stalled) in &self.columns {
            put(&bar.to_string(), if *is_stalled { Style::new().red().underlined() } else { Style::new() });
        }
        put(&self.end, Style::new().dim());
    }
}
