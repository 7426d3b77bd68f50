//! The edges between jobs, in an order that puts upstreams first. petgraph finds the cycles.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use petgraph::Direction;
use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::NodeFiltered;

use super::no_such_job;
use crate::model::{Job, Upstream, nearest};

/// Looking for the nearest name costs a pass over all jobs, so only this many faults get one.
const MOST_SUGGESTIONS: usize = 100;
const MOST_EDGES: usize = 2_000_000;

pub struct Fault {
    /// An index into the jobs that were linked.
    pub job: usize,
    /// The key that it is about, with `after.2` for the third edge.
    pub key: String,
    pub message: String,
    /// More of the message, for those who may see the job of this index.
    pub hint: Option<(usize, String)>,
}

impl Fault {
    pub fn new(job: usize, key: impl Into<String>, message: String) -> Self {
        Self { job, key: key.into(), message, hint: None }
    }
}

/// Jobs are known by their index.
pub struct Graph {
    /// Upstreams first. Jobs in a cycle are left out.
    pub order: Vec<usize>,
    /// For each job, in name order: an upstream, and the position in `after` that names it.
    pub upstreams: Vec<Vec<(usize, usize)>>,
    /// The jobs with an edge that leads nowhere.
    pub broken: HashSet<usize>,
    /// Edges point downstream.
    edges: DiGraph<(), ()>,
}

impl Graph {
    /// `None` if it is too large.
    pub fn of(jobs: &[Arc<Job>], faults: &mut Vec<Fault>) -> Option<Self> {
        let mut graph =
            Self { order: Vec::new(), upstreams: Vec::new(), broken: HashSet::new(), edges: DiGraph::default() };
        graph.connect(jobs, faults)?;
        // The components come downstream first. One of several jobs, or of a job after itself, is a cycle.
        for component in kosaraju_scc(&graph.edges).iter().rev() {
            match component[..] {
                [job] if !graph.edges.contains_edge(job, job) => graph.order.push(job.index()),
                _ => faults.extend(graph.cycle(jobs, component)),
            }
        }
        Some(graph)
    }

    pub fn downstreams(&self, job: usize) -> impl Iterator<Item = usize> {
        self.edges.neighbors(NodeIndex::new(job)).map(NodeIndex::index)
    }

    fn connect(&mut self, jobs: &[Arc<Job>], faults: &mut Vec<Fault>) -> Option<()> {
        let by_name: HashMap<&str, usize> = jobs.iter().enumerate().map(|(index, job)| (&*job.name, index)).collect();
        let tagged =
            jobs.iter().enumerate().flat_map(|(index, job)| job.tags.iter().map(move |tag| (tag.as_str(), index)));
        let by_tag = tagged.into_group_map();
        for _ in jobs {
            self.edges.add_node(());
        }
        for (index, job) in jobs.iter().enumerate() {
            let mut upstreams = BTreeMap::new();
            // A job that is named outranks the same job found by its tag.
            for (position, edge) in
                job.after.iter().enumerate().sorted_by_key(|(_, edge)| matches!(edge.upstream, Upstream::Tag(_)))
            {
                let candidates = if faults.len() < MOST_SUGGESTIONS { jobs } else { &[] };
                let mut hint = None;
                let found = match &edge.upstream {
                    Upstream::Job(name) if upstreams.contains_key(name) => {
                        Err(format!("`{name}` is listed twice; keep one"))
                    }
                    Upstream::Job(name) => by_name.get(&**name).map(|upstream| vec![*upstream]).ok_or_else(|| {
                        no_such_job(
                            name,
                            candidates.iter().filter(|other| other.name != job.name).map(|other| &*other.name),
                            &format!("check the name, or define it as [jobs.{name}]"),
                        )
                    }),
                    Upstream::Tag(tag) => {
                        let members =
                            by_tag.get(tag.as_str()).into_iter().flatten().copied().filter(|member| *member != index);
                        Some(members.filter(|member| jobs[*member].enabled).collect_vec())
                            .filter(|members| !members.is_empty())
                            .ok_or_else(|| {
                                let tags =
                                    candidates.iter().flat_map(|other| &other.tags).filter(|other| *other != tag);
                                hint = nearest(tag, tags.map(String::as_str))
                                    .map(|meant| (by_tag[meant][0], format!("; did you mean {meant:?}?")));
                                format!("no other enabled job has the tag {tag:?}")
                            })
                    }
                };
                match found {
                    Ok(found) => found
                        .into_iter()
                        .for_each(|upstream| _ = upstreams.entry(&jobs[upstream].name).or_insert((upstream, position))),
                    Err(why) => {
                        self.broken.insert(index);
                        faults.push(Fault {
                            hint,
                            ..Fault::new(index, format!("after.{position}"), format!("after: {why}"))
                        });
                    }
                }
            }
            if self.edges.edge_count() + upstreams.len() > MOST_EDGES {
                let why = format!("after: the graph has more than {MOST_EDGES} edges; join many jobs through one");
                faults.push(Fault::new(index, "after.0", why));
                return None;
            }
            self.edges.extend_with_edges(
                upstreams.values().map(|(upstream, _)| (NodeIndex::new(*upstream), NodeIndex::new(index))),
            );
            self.upstreams.push(upstreams.into_values().collect());
        }
        Some(())
    }

    fn cycle(&self, jobs: &[Arc<Job>], component: &[NodeIndex]) -> Option<Fault> {
        let members: HashSet<NodeIndex> = component.iter().copied().collect();
        let start = *component.iter().min()?;
        let within = NodeFiltered::from_fn(&self.edges, |job| members.contains(&job));
        let upstreams: HashSet<NodeIndex> = self.edges.neighbors_directed(start, Direction::Incoming).collect();
        let (_, path) = astar(&within, start, |job| upstreams.contains(&job), |_| 1, |_| 0)?;
        let (_, position) = self.upstreams[start.index()]
            .iter()
            .find(|(upstream, _)| Some(&NodeIndex::new(*upstream)) == path.last())?;
        let fix = if path.len() == 1 { "for its own last run, write `previous = true`" } else { "remove one `after`" };
        let path = path.iter().chain([&start]).map(|job| &jobs[job.index()].name).join(" -> ");
        Some(Fault::new(
            start.index(),
            format!("after.{position}"),
            format!("these jobs wait for each other: {path}; {fix}"),
        ))
    }
}
