//! Ages, sizes and counts, short enough for a table.

use jiff::{SignedDuration, Timestamp};

/// At most two units, as in kubectl's ages, and the second only while it matters.
pub(in crate::cli) fn span(length: SignedDuration) -> String {
    let millis = length.as_millis().max(0);
    let seconds = millis / 1000;
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    let both = |large, unit, small, part| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{part}"),
    };
    match () {
        () if millis < 1000 => format!("{millis}ms"),
        () if seconds < 10 => format!("{seconds}.{}s", millis % 1000 / 100),
        () if minutes < 2 => format!("{seconds}s"),
        () if minutes < 10 => both(minutes, 'm', seconds % 60, 's'),
        () if hours < 2 => format!("{minutes}m"),
        () if hours < 8 => both(hours, 'h', minutes % 60, 'm'),
        () if hours < 48 => format!("{hours}h"),
        () if hours < 8 * 24 => both(hours / 24, 'd', hours % 24, 'h'),
        () => format!("{}d", hours / 24),
    }
}

/// Whole seconds: two clocks are compared, and they agree no better.
fn age(length: SignedDuration) -> String {
    match length.as_secs().max(0) {
        seconds @ ..10 => format!("{seconds}s"),
        _ => span(length),
    }
}

pub(in crate::cli) fn ago(then: Timestamp, now: Timestamp) -> String {
    age(now.duration_since(then))
}

pub(in crate::cli) fn until(then: Timestamp, now: Timestamp) -> String {
    match now.duration_until(then) {
        left if left.as_secs() < 1 => "now".to_owned(),
        left => format!("in {}", age(left)),
    }
}

pub(in crate::cli) fn bytes(size: u64) -> String {
    let units = [("Gi", 1u64 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];
    match units.into_iter().find(|(_, unit)| size >= *unit) {
        Some((name, unit)) if size < 10 * unit => format!("{:.1}{name}", size as f64 / unit as f64),
        Some((name, unit)) => format!("{}{name}", size / unit),
        None => format!("{size}B"),
    }
}

/// "1 object", "2 objects".
pub(in crate::cli) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_loses_detail_as_it_grows() {
        let seconds = [(119, "119s"), (120, "2m"), (599, "9m59s"), (7199, "119m"), (7260, "2h1m")];
        let days = [(47 * 3600, "47h"), (49 * 3600, "2d1h"), (400 * 86400, "400d")];
        for (length, shown) in seconds.into_iter().chain(days) {
            assert_eq!(span(SignedDuration::from_secs(length)), shown);
        }
        for (length, shown) in [(-5, "0ms"), (999, "999ms"), (1000, "1.0s"), (9999, "9.9s")] {
            assert_eq!(span(SignedDuration::from_millis(length)), shown);
        }
    }

    #[test]
    fn a_clock_that_is_a_little_off_gives_no_negative_age() {
        let (early, late) = (Timestamp::UNIX_EPOCH, Timestamp::from_second(3).unwrap());
        assert_eq!([ago(early, late), ago(late, early)], ["3s", "0s"]);
        assert_eq!([until(late, early), until(early, late)], ["in 3s", "now"]);
    }

    #[test]
    fn sizes_have_kubernetes_units() {
        assert_eq!([0, 1023, 1536, 20 << 20, 3 << 30].map(bytes), ["0B", "1023B", "1.5Ki", "20Mi", "3.0Gi"]);
    }
}
