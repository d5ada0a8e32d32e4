//! Tables as kubectl prints them: no rules, and three spaces between columns.

use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};

const GAP: &str = "   ";
/// A message cut shorter than this says nothing, so in a narrow terminal the line wraps instead.
const LEAST_MESSAGE_WIDTH: usize = 30;

pub(in crate::cli) struct Table {
    /// The first is the heading.
    rows: Vec<Vec<String>>,
    /// The width to which the last column is cut.
    screen: Option<usize>,
}

impl Table {
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        let heading = headings.into_iter().map(|heading| style(heading).bold().to_string());
        Self { rows: vec![heading.collect()], screen: None }
    }

    /// The last column holds messages. On a terminal, and only there, they are cut to fit.
    pub fn cutting_messages(self) -> Self {
        Self { screen: Term::stdout().size_checked().map(|(_, columns)| columns.into()), ..self }
    }

    /// Cells beyond the headings are dropped, so that one row serves a narrow table and a wide one.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().take(self.rows[0].len()).collect());
    }

    /// `None` if it has no rows.
    pub fn render(&self) -> Option<String> {
        let width = |column| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell: &String| measure_text_width(cell)).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        let lines = self.rows.iter().filter_map(|row| {
            let (last, others) = row.split_last()?;
            let pad = |(cell, width): (&String, &usize)| {
                pad_str(cell, *width, Alignment::Left, None).into_owned() + GAP
            };
            let start: String = others.iter().zip(&widths).map(pad).collect();
            let room = self.screen.map_or(usize::MAX, |screen| {
                screen.saturating_sub(measure_text_width(&start)).max(LEAST_MESSAGE_WIDTH)
            });
            Some(format!("{start}{}", truncate_str(last, room, "…")))
        });
        (self.rows.len() > 1).then(|| lines.collect::<Vec<_>>().join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(table: &Table) -> String {
        console::strip_ansi_codes(&table.render().unwrap()).into_owned()
    }

    #[test]
    fn columns_line_up_whatever_the_colour_or_width_of_their_characters() {
        let mut table = Table::new(["NAME", "STATE"]);
        assert_eq!(table.render(), None);
        table.row(["鈴鈴鈴", "ok", "not shown"].map(String::from));
        table.row([style("a").red().force_styling(true).to_string(), "failed".to_owned()]);
        assert_eq!(plain(&table), "NAME     STATE\n鈴鈴鈴   ok\na        failed");
    }

    #[test]
    fn a_message_is_cut_to_the_screen_but_not_to_nothing() {
        let mut table = Table::new(["NAME", "ERROR"]);
        table.row(["shop".to_owned(), "é".repeat(100)]);
        for (screen, kept) in [(None, 100), (Some(107), 100), (Some(50), 42), (Some(5), 29)] {
            table.screen = screen;
            assert_eq!(plain(&table).matches('é').count(), kept, "{screen:?}");
        }
    }
}
