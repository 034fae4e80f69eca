//! The order in which a sweep finishes qubits. Each is taken through all its gates, with as few others as that needs.

use super::net::Net;

/// What finishes one qubit.
pub(super) struct Site {
    pub qubit: u32,
    pub items: Vec<usize>,
    /// The qubits that it is the first to use, and the unfinished ones that it leaves.
    pub fresh: Vec<u32>,
    pub kept: Vec<u32>,
}

struct Sweeper<'a> {
    net: &'a Net<'a>,
    is_done: Vec<bool>,
    /// Of each qubit: how much of its line is done from the start, how many items are left, and whether it is in use.
    reached: Vec<usize>,
    left: Vec<usize>,
    is_started: Vec<bool>,
    live: Vec<u32>,
}

impl Sweeper<'_> {
    fn finish(&mut self, qubit: u32) -> Site {
        let (net, mut items) = (self.net, Vec::new());
        let mut wanted = vec![(qubit as usize, net.lines[qubit as usize].len())];
        while let Some((line, end)) = wanted.pop() {
            for &number in net.lines[line].get(self.reached[line]..end).unwrap_or_default() {
                if !std::mem::replace(&mut self.is_done[number], true) {
                    items.push(number);
                    wanted.extend(net.items[number].pins.iter().map(|pin| (pin.qubit as usize, pin.run)));
                }
            }
            self.reached[line] = self.reached[line].max(end);
        }
        items.sort_unstable();
        let used = || items.iter().flat_map(|&number| &net.items[number].pins).map(|pin| pin.qubit);
        used().for_each(|own| self.left[own as usize] -= 1);
        let is_fresh = |&own: &u32| !std::mem::replace(&mut self.is_started[own as usize], true);
        let fresh: Vec<_> = used().chain([qubit]).filter(is_fresh).collect();
        self.live.extend(&fresh);
        self.live.retain(|&own| own != qubit);
        Site { qubit, items, fresh, kept: self.live.clone() }
    }
}

fn in_order(net: &Net, order: &[u32]) -> Vec<Site> {
    let mut sweeper = Sweeper {
        net,
        is_done: vec![false; net.items.len()],
        reached: vec![0; net.lines.len()],
        left: net.lines.iter().map(Vec::len).collect(),
        is_started: vec![false; net.lines.len()],
        live: Vec::new(),
    };
    let mut sites = Vec::new();
    for &qubit in order {
        let mut next =
            Some(qubit).filter(|own| !sweeper.is_started[qubit as usize] || sweeper.live.contains(own));
        while let Some(qubit) = next {
            sites.push(sweeper.finish(qubit));
            next = sweeper.live.iter().copied().find(|&own| sweeper.left[own as usize] == 0);
        }
    }
    sites
}

/// The narrowest of three sweeps over these qubits: from each end, and by the time of a qubit's last joint gate.
pub(super) fn sites(net: &Net, qubits: &[u32]) -> Vec<Site> {
    let mut forward = net.pieces().concat();
    forward.retain(|qubit| qubits.binary_search(qubit).is_ok());
    let (backward, mut timed) = (forward.iter().rev().copied().collect(), forward.clone());
    timed.sort_by_cached_key(|&qubit| {
        net.lines[qubit as usize].iter().rfind(|&&own| net.items[own].pins.len() > 1)
    });
    let size = |sites: &Vec<Site>| {
        let widths = || sites.iter().map(|site| site.kept.len());
        (widths().max(), widths().sum::<usize>())
    };
    [forward, backward, timed]
        .map(|order| in_order(net, &order))
        .into_iter()
        .min_by_key(size)
        .expect("there are three")
}
