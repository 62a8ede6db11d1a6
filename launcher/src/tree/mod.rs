//! The part of the launcher's tree that lies below one process: the head, or a relay.
//!
//! An order goes down only the links that lead to its audience, and all of those share one copy of it. Events come up
//! in the order in which each node has sent them. A link that ends or falls silent becomes an event too.

pub(crate) mod callback;
mod connection;
mod link;
mod login;
mod remote;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use nix::unistd::Pid;

use self::connection::Connection;
use self::link::{Events, Link};
pub(crate) use self::login::Login;
pub(crate) use self::remote::Remote;
use crate::channel::{Frame, Poll, earliest};
use crate::wire::{self, Audience, Event, Join, Liveness, NodeId, Order};

/// One of a tree's links.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LinkId(usize);

/// The process that holds a tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Root {
    /// The user may stop it or its agent at any time, so it sends no pulse, and expects none from its agent.
    Head,
    Relay,
}

pub(crate) struct Tree {
    root: Root,
    liveness: Liveness,
    links: BTreeMap<LinkId, Link>,
    next_link: LinkId,
    /// The link that leads to each node that has joined.
    routes: BTreeMap<NodeId, LinkId>,
    events: Events,
    next_pulse: Instant,
    /// The processes of the links that have closed.
    closed: Vec<Pid>,
}

impl Tree {
    pub(crate) fn new(root: Root, liveness: Liveness) -> Self {
        let (links, next_link, routes, events, closed) = Default::default();
        Self { root, liveness, links, next_link, routes, events, next_pulse: Instant::now(), closed }
    }

    /// Starts the agent of this host, which takes orders at once.
    pub(crate) fn fork(&mut self, node: NodeId) {
        let pulse = (self.root == Root::Relay).then_some(self.liveness.pulse);
        match Connection::fork(node, pulse, || self.links.clear()) {
            Ok(connection) => {
                let link = self.add(Link::to_agent(node, connection));
                self.routes.insert(node, link);
            }
            Err(error) => self.events.push_back((node, Event::Lost(format!("cannot start its agent: {error}")))),
        }
    }

    /// Starts relays on other `hosts`. For each, [`Event::Joined`] or [`Event::Lost`] will follow.
    pub(crate) fn reach(&mut self, hosts: Vec<(NodeId, String)>, remote: Remote) {
        let nodes: Vec<_> = hosts.iter().map(|&(node, _)| node).collect();
        match Link::to_relays(remote, Join { hosts, liveness: self.liveness, expects_pulse: self.root == Root::Relay })
        {
            Ok(link) => drop(self.add(link)),
            Err(reason) => self.events.extend(nodes.into_iter().map(|node| (node, Event::Lost(reason.clone())))),
        }
    }

    fn add(&mut self, link: Link) -> LinkId {
        self.next_link.0 += 1;
        self.links.insert(self.next_link, link);
        self.next_link
    }

    /// Whether every link has closed, and every event has been taken.
    pub(crate) fn is_spent(&self) -> bool {
        self.links.is_empty() && self.events.is_empty()
    }

    /// Sends an order to those of its `audience` that have joined.
    pub(crate) fn order(&mut self, audience: &Audience, order: &Order) {
        self.send(audience, &wire::encode(&(audience, order)).into());
    }

    /// Like [`Tree::order`], for an order that has been encoded with its `audience`.
    pub(crate) fn send(&mut self, audience: &Audience, frame: &Frame) {
        let routes = audience.ranges().flat_map(|nodes| self.routes.range(nodes));
        for id in routes.map(|(_, id)| id).collect::<BTreeSet<_>>() {
            self.links.get_mut(id).into_iter().for_each(|link| link.send(frame));
        }
    }

    /// Has `poll` wait for the links. Unless the caller `is_listening`, events stay where they are, and in the end the
    /// ranks that print have to wait.
    pub(crate) fn watch<T: Copy>(&mut self, poll: &mut Poll<T>, token: fn(LinkId) -> T, is_listening: bool) {
        self.links.iter_mut().for_each(|(&id, link)| link.watch(poll, token(id), is_listening));
    }

    /// Reads from a link that is ready.
    pub(crate) fn hear(&mut self, id: LinkId) {
        let (Some(link), known) = (self.links.get_mut(&id), self.events.len()) else { return };
        link.hear(&mut self.events);
        let joined = self.events.range(known..).filter(|(_, event)| *event == Event::Joined);
        self.routes.extend(joined.map(|&(node, _)| (node, id)));
        if link.is_closed() {
            self.closed.extend(self.links.remove(&id).map(Link::close));
        }
    }

    pub(crate) fn next_event(&mut self) -> Option<(NodeId, Event)> {
        self.events.pop_front()
    }

    /// When there is something to do, even if no link is ready.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let has_pulse = self.root == Root::Relay || self.links.values().any(Link::is_remote);
        let own = [has_pulse.then_some(self.next_pulse), (!self.events.is_empty()).then(Instant::now)];
        earliest(self.links.values().map(Link::deadline).chain(own))
    }

    /// Does what is due, and says whether that was a pulse.
    ///
    /// Silence is counted in pulses, so that time for which this process was stopped, or was not listening, does not
    /// count.
    pub(crate) fn keep_time(&mut self, is_listening: bool) -> bool {
        let (now, is_relay) = (Instant::now(), self.root == Root::Relay);
        let is_pulse = self.next_pulse <= now;
        if is_pulse {
            self.next_pulse = now + self.liveness.pulse;
        }
        let alive = (is_pulse && is_relay).then(|| wire::encode(&(Audience::default(), Order::Alive)).into());
        for link in self.links.values_mut() {
            link.keep_time(now, &mut self.events);
            if let Some(alive) = alive.as_ref().filter(|_| link.is_remote()) {
                link.send(alive);
            }
            if is_pulse && is_listening && (is_relay || link.is_remote()) {
                link.count_pulse(self.liveness, &mut self.events);
            }
        }
        self.remove_closed();
        is_pulse
    }

    /// Gives up the hosts that are still being reached, where nothing has been started yet.
    pub(crate) fn stop_reaching(&mut self) {
        self.links.values_mut().filter(|link| link.is_unanswered()).for_each(Link::abandon);
        self.remove_closed();
    }

    /// Gives up every link.
    pub(crate) fn abandon(&mut self) {
        self.links.values_mut().for_each(Link::abandon);
        self.remove_closed();
    }

    fn remove_closed(&mut self) {
        let closed: Vec<_> = self.links.iter().filter(|(_, link)| link.is_closed()).map(|(&id, _)| id).collect();
        self.closed.extend(closed.iter().filter_map(|id| self.links.remove(id)).map(Link::close));
    }

    /// Waits for the processes of the links that have closed, and closes the others.
    pub(crate) fn finish(self) {
        drop(self.links);
        self.closed.into_iter().for_each(connection::reap);
    }
}
