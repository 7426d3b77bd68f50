//! `horae plan`

use anyhow::{Error, Result};
use itertools::Itertools;
use serde::Serialize;

use super::draft::Draft;
use super::output::{Format, count};
use crate::catalog::Node;
use crate::catalog::template::{self, Scope};
use crate::clock;
use crate::model::{Action, Name, On, Slot, Time, Values};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    draft: Draft,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Plan {
    job: Name,
    time: Time,
    /// Text for the shell, or a list of words.
    command: Option<serde_json::Value>,
    script: Option<String>,
    http: Option<String>,
    sql: Option<String>,
    handler: Option<String>,
    env: Values,
    stdin: Option<String>,
    workdir: Option<String>,
    /// `None` if it depends on the run's inputs.
    when: Option<bool>,
    needs: Vec<Need>,
}

#[derive(Serialize)]
struct Need {
    job: Name,
    time: Time,
    #[serde(skip)]
    on: On,
}

pub fn run(args: &Args) -> Result<()> {
    let (node, asked, params) = args.draft.load()?;
    let now = clock::wall().whole_second();
    let time = match &node.schedule {
        Some(schedule) => node.tick_at(asked.or_else(|| schedule.next(now)).unwrap_or(now)).map_err(Error::msg)?,
        None => asked.unwrap_or(now),
    };
    let scope = Scope { params: Some(&params), ..Scope::of(&node, time) };
    let items = template::items(&scope).map_err(Error::msg)?;
    let item = items.iter().flatten().next().map(String::as_str);
    let process = template::expand(&Scope { item, ..scope }).map_err(Error::msg)?;
    let shown = |key: &str| (process.action.key() == key).then(|| process.action.shown());
    let command = match &process.action {
        Action::Program(words) => Some(words[..].into()),
        _ => shown("command").map(Into::into),
    };
    let when = template::holds(&scope).map_err(Error::msg)?;
    let plan = Plan {
        job: node.name().clone(),
        time,
        command,
        script: shown("script"),
        http: shown("http"),
        sql: shown("sql"),
        handler: shown("handler"),
        env: (*process.env).clone(),
        stdin: process.stdin,
        workdir: process.workdir,
        when,
        needs: needs(&node, time),
    };
    args.format.print(&plan, |plan| text(&node, plan))
}

fn needs(node: &Node, time: Time) -> Vec<Need> {
    let upstream = node.upstream.iter().flat_map(|link| {
        link.needs(Slot::tick(time)).into_iter().map(|slot| Need {
            job: link.job.clone(),
            time: slot.time,
            on: link.on,
        })
    });
    let previous = node
        .schedule
        .as_ref()
        .filter(|_| node.job.previous)
        .and_then(|schedule| schedule.latest(time - crate::model::Dur::SECOND));
    upstream.chain(previous.map(|time| Need { job: node.name().clone(), time, on: On::Success })).collect()
}

fn text(node: &Node, plan: &Plan) -> String {
    let mut lines = vec![format!("{} at {}", plan.job, node.local_time(plan.time))];
    for needs in plan.needs.chunk_by(|a, b| a.job == b.job) {
        let (first, last) = (&needs[0], &needs[needs.len() - 1]);
        let times = [first.time, last.time].into_iter().dedup().map(|time| node.local_time(time)).join(" to ");
        let on = if first.on == On::Success { String::new() } else { format!(" (on {})", first.on) };
        lines.push(format!("needs: {} of {}{on}, {times}", count(needs.len(), "run"), first.job));
    }
    let verdict =
        plan.when.map_or("depends on its inputs", |holds| if holds { "true" } else { "false, so it is skipped" });
    lines.extend(node.job.when.as_ref().map(|when| format!("when: {when}: {verdict}")));
    lines.extend(plan.env.iter().map(|(name, value)| format!("env: {name}={value}")));
    let command =
        plan.command.as_ref().map(|command| command.as_str().map_or_else(|| command.to_string(), String::from));
    for (key, text) in [
        ("workdir", &plan.workdir),
        ("stdin", &plan.stdin),
        ("command", &command),
        ("script", &plan.script),
        ("http", &plan.http),
        ("sql", &plan.sql),
        ("handler", &plan.handler),
    ] {
        lines.extend(
            text.as_ref()
                .map(|text| format!("{key}:{}{}", if text.contains('\n') { "\n" } else { " " }, text.trim_end())),
        );
    }
    lines.join("\n")
}
