//! A `[calendars.NAME]` table.

use itertools::Itertools;

use super::value::{Bad, Entry, Read};
use crate::model::Calendar;
use crate::schedule::{parse_dates, parse_hours, parse_weekdays};

const MOST_DATES: usize = 50_000;

pub fn read(table: Entry<'_>, bad: &mut Vec<Bad>) -> Calendar {
    let mut calendar = Calendar { name: table.key.trim().into(), ..Calendar::default() };
    for entry in table.table().map_err(|error| bad.push(error)).unwrap_or_default() {
        match entry.which(["weekdays", "exclude", "include", "hours"].into_iter()) {
            Ok(key) => {
                for item in entry.items() {
                    bad.extend(add(&mut calendar, key, item).err());
                    if calendar.exclude.len() + calendar.include.len() > MOST_DATES {
                        bad.push(item.bad(format!("a calendar may list {MOST_DATES} dates at most")));
                        return calendar;
                    }
                }
            }
            Err(error) => bad.push(error),
        }
    }
    let both = calendar.exclude.intersection(&calendar.include).take(5).join(", ");
    if !both.is_empty() {
        bad.push(
            table.bad(format!("calendar `{}` has {both} in both `exclude` and `include`; keep one", calendar.name)),
        );
    }
    calendar
}

fn add(calendar: &mut Calendar, key: &str, item: Entry<'_>) -> Read<()> {
    let text = item.scalar()?;
    match key {
        "weekdays" => calendar.weekdays.extend(item.check(parse_weekdays(text))?),
        "exclude" => calendar.exclude.extend(item.check(parse_dates(text))?),
        "include" => calendar.include.extend(item.check(parse_dates(text))?),
        _ => calendar.hours.extend(item.check(parse_hours(text))?),
    }
    Ok(())
}
