//! The AP table, which maps AP names to indices and back.

use anyhow::{Result, ensure};
use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Site;
use crate::wire::Mac;

/// An index into an [`ApTable`]. It is also the AP's column in the T x W image.
pub type ApIndex = u16;

/// Interned AP names. It serializes as the list of primary names, without the aliases.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct ApTable {
    names: Vec<String>,
    /// Holds canonical names and aliases, and each primary name as spelled, for a fast lookup.
    index_by_name: HashMap<CompactString, ApIndex>,
    retired_aps: HashSet<ApIndex>,
    /// In canonical form.
    retired_names: HashSet<String>,
}

/// Returns the form in which AP names are compared: a normalized MAC address, or else lower case.
pub(super) fn canonicalize_ap_name(name: &str) -> String {
    Mac::parse(name).map_or_else(|| name.to_lowercase(), |mac| mac.to_string())
}

/// Fails if `ap_count` exceeds [`ApTable::MAX_LEN`].
pub(super) fn validate_ap_count(ap_count: usize) -> Result<()> {
    ensure!(ap_count <= ApTable::MAX_LEN, "a site may have at most {} APs", ApTable::MAX_LEN);
    Ok(())
}

impl ApTable {
    pub const MAX_LEN: usize = 20_000;

    /// Builds the table of the APs that `site` names, with their other names as aliases.
    pub fn from_site(site: &Site) -> Result<Self> {
        Self::default().with_all_aps(site)
    }

    /// Like [`Self::with_aliases`], but appends the APs of `site` that the table lacks.
    pub fn with_all_aps(&self, site: &Site) -> Result<Self> {
        let mut table = self.with_aliases(site);
        for names in site.list_ap_names() {
            table.intern(names[0])?;
        }
        for name in &site.retired_aps {
            table.intern(name)?;
        }
        Ok(table.with_aliases(site))
    }

    /// Returns a copy in which each AP has its name in `site`, is also found under its other names
    /// there, and is retired if `site` says so.
    pub fn with_aliases(&self, site: &Site) -> Self {
        let name_lists = site.list_ap_names();
        // An address can move to another AP, so a match of the name takes precedence.
        let mut aps = name_lists.iter().map(|names| self.find_index(names[0])).collect_vec();
        let mut claimed_aps: HashSet<ApIndex> = aps.iter().flatten().copied().collect();
        for (ap, names) in aps.iter_mut().zip(&name_lists).filter(|(ap, _)| ap.is_none()) {
            let mut candidates = names.iter().rev().filter_map(|name| self.find_index(name));
            *ap = candidates.find(|&candidate| claimed_aps.insert(candidate));
        }
        let mut table = self.clone();
        table.retired_names = site.retired_aps.iter().map(|it| canonicalize_ap_name(it)).collect();
        // An AP of the site is not retired through an address that only the model still has for it.
        table.retired_aps = (site.retired_aps.iter().filter_map(|name| self.find_index(name)))
            .filter(|ap| !claimed_aps.contains(ap))
            .collect();
        for (ap, names) in aps.into_iter().zip(&name_lists) {
            if names.iter().any(|name| table.is_retired_name(name)) {
                table.retired_names.extend(names.iter().map(|name| canonicalize_ap_name(name)));
                table.retired_aps.extend(ap);
            }
            for name in names {
                let is_moved = |owner| Some(owner) != ap && claimed_aps.contains(&owner);
                if self.find_index(name).is_some_and(is_moved) {
                    table.index_by_name.remove(&*canonicalize_ap_name(name));
                }
            }
            if let Some(ap) = ap {
                names.iter().for_each(|name| table.add_alias(name, ap));
                table.names[usize::from(ap)] = names[0].into();
            }
        }
        table
    }

    pub fn is_retired(&self, ap: ApIndex) -> bool {
        !self.retired_aps.is_empty() && self.retired_aps.contains(&ap)
    }

    /// Also covers the APs that the table lacks.
    pub fn is_retired_name(&self, name: &str) -> bool {
        !self.retired_names.is_empty() && self.retired_names.contains(&canonicalize_ap_name(name))
    }

    /// Returns the primary name of the AP that `name` identifies, or else `name`.
    pub fn resolve_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.find_index(name).map_or(name, |ap| self.get_name(ap))
    }

    /// Returns the index of `name`, and appends the name if it is new.
    pub fn intern(&mut self, name: &str) -> Result<ApIndex> {
        if let Some(ap) = self.find_index(name) {
            return Ok(ap);
        }
        validate_ap_count(self.len() + 1)?;
        let ap = self.len() as ApIndex;
        self.index_by_name.extend([(canonicalize_ap_name(name).into(), ap), (name.into(), ap)]);
        self.names.push(name.to_owned());
        Ok(ap)
    }

    /// Maps `alias` to `ap`, unless `alias` is already mapped.
    pub fn add_alias(&mut self, alias: &str, ap: ApIndex) {
        self.index_by_name.entry(canonicalize_ap_name(alias).into()).or_insert(ap);
    }

    /// Returns every name other than the primary ones, sorted.
    pub fn list_aliases(&self) -> Vec<(&str, ApIndex)> {
        self.index_by_name
            .iter()
            .map(|(name, &ap)| (name.as_str(), ap))
            .filter(|&(name, ap)| canonicalize_ap_name(name) != self.get_canonical_name(ap))
            .sorted()
            .collect()
    }

    pub fn find_index(&self, name: &str) -> Option<ApIndex> {
        let exact_match = self.index_by_name.get(name);
        exact_match.or_else(|| self.index_by_name.get(&*canonicalize_ap_name(name))).copied()
    }

    pub fn get_name(&self, ap: ApIndex) -> &str {
        &self.names[usize::from(ap)]
    }

    /// Returns the AP's name in the form that compares across tables.
    pub fn get_canonical_name(&self, ap: ApIndex) -> String {
        canonicalize_ap_name(self.get_name(ap))
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }
}

impl TryFrom<Vec<String>> for ApTable {
    type Error = anyhow::Error;

    fn try_from(names: Vec<String>) -> Result<Self> {
        let mut table = Self::default();
        for (index, name) in names.iter().enumerate() {
            ensure!(usize::from(table.intern(name)?) == index, "AP {name:?} is listed twice");
        }
        Ok(table)
    }
}

impl From<ApTable> for Vec<String> {
    fn from(table: ApTable) -> Self {
        table.names
    }
}
