//! A line of progress on standard error, if that is a terminal, and warnings above it.

use std::fmt::Display;
use std::time::Instant;

use console::{Term, style, truncate_str};

use crate::cli::remote::answers::Receipt;
use crate::cli::terminal;

const BAR_WIDTH: usize = 20;

pub(super) struct Progress {
    screen: Option<Term>,
    began: Instant,
    last_warning: String,
}

impl Progress {
    pub fn new() -> Self {
        let screen = Some(Term::stderr()).filter(|screen| screen.is_term() && !console::is_dumb());
        Self { screen, began: Instant::now(), last_warning: String::new() }
    }

    pub fn is_shown(&self) -> bool {
        self.screen.is_some()
    }

    pub fn show(&self, receipt: &Receipt) {
        let Some(screen) = &self.screen else { return };
        let line = format!("{}, {}s", summary(receipt), self.began.elapsed().as_secs());
        // A line that wrapped could not be drawn over.
        let room = usize::from(screen.size().1).saturating_sub(1);
        _ = screen.clear_line().and_then(|()| screen.write_str(&truncate_str(&line, room, "")));
    }

    /// Says it once, however often it happens in a row.
    pub fn warn(&mut self, message: impl Display) {
        let message = message.to_string();
        if message != self.last_warning {
            self.clear();
            terminal::warn(&message);
            self.last_warning = message;
        }
    }

    fn clear(&self) {
        _ = self.screen.as_ref().map(Term::clear_line);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

fn summary(receipt: &Receipt) -> String {
    let objects = &receipt.objects;
    if let [object] = objects.as_slice() {
        return format!("{} is {}", object.name, object.state);
    }
    let ended = objects.iter().filter(|object| object.has_ended()).count();
    let running = objects.iter().filter(|object| object.state.raw() == "running").count();
    let bar = "=".repeat(BAR_WIDTH * ended / objects.len().max(1));
    let failed = match objects.iter().filter(|object| object.has_failed()).count() {
        0 => String::new(),
        failed => format!(", {}", style(format!("{failed} failed")).red().for_stderr()),
    };
    format!("[{bar:BAR_WIDTH$}] {ended}/{} done{failed}, {running} running", objects.len())
}
