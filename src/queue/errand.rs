//! What triggers ask of a controller that acts once for each, and so must not act twice.

/// More than this many deliveries in one run count as a trigger that cannot be recognised again.
const MAX_MARKS: usize = 16;

/// Stands for one delivery, and for the sender's retries of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub id: u64,
    /// In Unix seconds. No retry is expected later.
    pub expires: i64,
}

/// The triggers that have yet to be acted on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Errand {
    pub marks: Vec<Mark>,
    /// One of them is new whatever came before.
    pub unmarked: bool,
}

impl Errand {
    pub fn add(&mut self, mark: Option<Mark>) {
        match mark {
            Some(mark) if self.marks.iter().any(|known| known.id == mark.id) => {}
            Some(mark) if self.marks.len() < MAX_MARKS => self.marks.push(mark),
            _ => self.unmarked = true,
        }
    }

    pub fn merged(mut self, other: Self) -> Self {
        self.unmarked |= other.unmarked;
        other.marks.into_iter().for_each(|mark| self.add(Some(mark)));
        self
    }

    pub fn is_empty(&self) -> bool {
        !self.unmarked && self.marks.is_empty()
    }
}
