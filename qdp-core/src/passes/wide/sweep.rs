//! Read-outs by a sweep, which is a chain of narrow circuits on density matrices. A link takes the Pauli coefficients of
//! the unfinished qubits from the link before it, and reads the qubits that it finishes.
//!
//! A word over several links has coefficients of its own: those of the words that begin with its letters so far. Each such
//! beginning is one more instance of a link.

use std::collections::{BTreeMap, BTreeSet};

use super::assembly::{Assembly, Output};
use super::cost::{self, Need};
use super::net::Net;
use super::order::{Site, sites};
use super::units::{Unit, Uses};
use crate::circuit::encoding::Pauli;
use crate::circuit::{Link, Measurement};
use crate::passes::density::letter_index;

/// A link takes in further sites until it has so many qubits, since fewer would not make it faster.
const LEAST_QUBITS: usize = 3;
/// Each shape of link lists the coefficients that it hands on. More in all would take seconds and gigabytes to list.
const MAX_LISTED: f64 = 8_388_608.0;

/// The sites of one link. The qubits that it is given come first.
#[derive(Default)]
struct Stretch {
    items: Vec<usize>,
    qubits: Vec<u32>,
    given: usize,
    kept: Vec<u32>,
    /// For each instance, the instance and the pick of the link before that it goes on from.
    instances: Vec<(usize, usize)>,
    /// The words that end here: an instance, a pick, and the word's number.
    ends: Vec<(usize, usize, usize)>,
    /// The picks that the next link goes on from. A pick is the index of some letters on finished qubits.
    onward: BTreeSet<usize>,
}

pub(super) struct Sweep<'a> {
    net: Net<'a>,
    links: Vec<Stretch>,
    uses: Vec<Uses>,
    pub cost: f64,
    pub need: Need,
}

fn stretches(sites: Vec<Site>) -> Vec<Stretch> {
    let mut links = Vec::<Stretch>::new();
    for Site { items, fresh, kept, .. } in sites {
        if links.last().is_none_or(|last| !fresh.is_empty() && last.qubits.len() + fresh.len() > LEAST_QUBITS)
        {
            let qubits = links.last().map_or(Vec::new(), |last| last.kept.clone());
            links.push(Stretch { given: qubits.len(), qubits, ..Stretch::default() });
        }
        let link = links.last_mut().expect("one was added");
        link.items.extend(items);
        link.qubits.extend(fresh);
        link.kept = kept;
    }
    links
}

impl Stretch {
    fn place(&self, qubit: u32) -> u32 {
        self.qubits.iter().position(|&own| own == qubit).expect("it is the link's") as u32
    }
}

impl<'a> Sweep<'a> {
    /// Its cost is infinite where it is beyond the `budget`, or cannot read a unit.
    pub fn new(whole: &Net<'a>, units: &[&Unit], budget: f64) -> Self {
        let cone = whole.cone(units.iter().flat_map(|unit| unit.seeds()), usize::MAX).unwrap_or_default();
        let net = whole.only(&cone);
        let links = stretches(sites(&net, &cone.qubits));
        let widest = links.iter().map(|link| link.qubits.len()).max().unwrap_or(0);
        let need = Need::new(net.circuit, "a sweep along the qubits".into(), widest, true);
        let mut sweep = Self { net, links, uses: Vec::new(), cost: f64::INFINITY, need };
        if sweep.cost_with(|_| 1) < budget
            && let Some(all) = units.iter().map(|unit| unit.words()).collect::<Option<Vec<_>>>()
        {
            let (words, uses): (Vec<_>, _) = all.into_iter().flatten().unzip();
            sweep.follow(&words);
            (sweep.uses, sweep.cost) = (uses, sweep.cost_with(|link| link.instances.len()));
            if sweep.lists_too_many() {
                let what = "a sweep, which can hand on about ten qubits,".into();
                (sweep.cost, sweep.need) = (f64::INFINITY, Need::new(sweep.net.circuit, what, widest, true));
            }
        }
        sweep
    }

    fn lists_too_many(&self) -> bool {
        let circuit = self.net.circuit;
        let listed = |link: &Stretch| {
            link.onward.len() as f64 * (cost::bits(circuit, link.kept.len(), true) as f64).exp2()
        };
        let shape = |link: &'_ Stretch| {
            let gate = |number: usize| {
                let own = &circuit.operations[number];
                let places =
                    own.1.iter().chain(&own.2).map(|qubit| link.qubits.iter().position(|own| own == qubit));
                (own.0 as u32, places.collect::<Vec<_>>())
            };
            (Vec::from_iter(self.net.operations(&link.items).map(gate)), link.onward.clone(), link.kept.len())
        };
        let mut shapes = BTreeSet::new();
        self.links.iter().map(listed).sum::<f64>() > MAX_LISTED
            && self.links.iter().filter(|link| shapes.insert(shape(link))).map(listed).sum::<f64>()
                > MAX_LISTED
    }

    fn cost_with(&self, instances: impl Fn(&Stretch) -> usize) -> f64 {
        let of = |link: &Stretch| {
            let (bits, gates) = (
                cost::bits(self.net.circuit, link.qubits.len(), true),
                self.net.operations(&link.items).count(),
            );
            cost::STEP
                + instances(link) as f64
                    * cost::of_part(bits, gates, link.onward.len() + link.ends.len() / instances(link))
        };
        self.links.iter().map(of).sum()
    }

    /// Finds the instances that the words need.
    fn follow(&mut self, words: &[Vec<(u32, Pauli)>]) {
        let mut link_of = vec![0; self.net.lines.len()];
        for (number, link) in self.links.iter().enumerate() {
            link.qubits.iter().for_each(|&qubit| link_of[qubit as usize] = number);
        }
        let (mut picks, mut starting) = (Vec::new(), vec![Vec::new(); self.links.len()]);
        for (number, word) in words.iter().enumerate() {
            let mut own = BTreeMap::new();
            for &(qubit, letter) in word {
                let (at, link) = (link_of[qubit as usize], &self.links[link_of[qubit as usize]]);
                *own.entry(at).or_insert(0) |= letter_index(link.given as u32, link.place(qubit), letter);
            }
            starting[own.keys().next().copied().unwrap_or(0)].push((number, 0));
            picks.push(own);
        }
        // While words are still to begin, the first instance is that of no letters.
        let last_start = starting.iter().rposition(|own| !own.is_empty()).unwrap_or(0);
        let (mut open, mut instances) = (Vec::new(), vec![(0, 0)]);
        for (at, (link, starting)) in self.links.iter_mut().zip(starting).enumerate() {
            let mut next = BTreeMap::from_iter((at < last_start).then_some(((0, 0), 0)));
            open.extend(starting);
            open.retain_mut(|(word, instance)| {
                let (pick, count) = (picks[*word].remove(&at).unwrap_or(0), next.len());
                match picks[*word].is_empty() {
                    true => link.ends.push((*instance, pick, *word)),
                    false => *instance = *next.entry((*instance, pick)).or_insert(count),
                }
                !picks[*word].is_empty()
            });
            link.onward = next.keys().map(|own| own.1).collect();
            link.instances = std::mem::replace(&mut instances, vec![(0, 0); next.len()]);
            next.into_iter().for_each(|(from, instance)| instances[instance] = from);
        }
        self.links.retain(|link| !link.instances.is_empty());
    }

    pub fn write(self, assembly: &mut Assembly) {
        let mut before: Option<&Stretch> = None;
        for link in &self.links {
            let ends = Vec::from_iter(BTreeSet::from_iter(link.ends.iter().map(|end| end.1)));
            let mut outputs = vec![Vec::new(); link.instances.len()];
            for &(instance, pick, word) in &link.ends {
                let from =
                    (link.onward.len() << (2 * link.kept.len())) + ends.partition_point(|&own| own < pick);
                outputs[instance].extend(self.uses[word].iter().map(|&(to, factor)| Output {
                    from,
                    to,
                    length: 1,
                    factor,
                }));
            }
            let start = |&(instance, pick): &(usize, usize)| {
                before.map(|own| (instance, own.onward.range(..pick).count() << (2 * link.given)))
            };
            let mut narrow = assembly.narrow(self.net.operations(&link.items), &link.qubits);
            narrow.circuit.readout = Some(Measurement::Link(Link {
                kept: link.kept.iter().map(|&qubit| link.place(qubit)).collect(),
                onward: link.onward.iter().copied().collect(),
                ends,
            }));
            assembly.add_link(narrow, link.given as u32, link.instances.iter().map(start).zip(outputs));
            before = Some(link);
        }
        assembly.needs(self.need);
    }
}
