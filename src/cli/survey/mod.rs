//! `rssentry survey`: records one location from the live feed into a survey file.

mod recording;

use std::io::{self, BufReader, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use itertools::Itertools;
use serde::Deserialize;
use ureq::http::{Method, StatusCode};

use self::recording::Recording;
use super::service_client::{ConnectionArgs, ServiceClient};
use crate::site::survey::SurveyStation;
use crate::site::{AccessPoint, ApTable, Site, SurveyPoint, is_valid_coordinate, validate_name};
use crate::train::MIN_APS_PER_LOCATION;
use crate::wire::Mac;

/// Record survey scans at one location from the live feed
#[derive(Args)]
#[command(after_help = "Examples:\n  \
    rssentry survey falcon --phone 00:00:5e:00:53:af --config rssentry.toml\n  \
    rssentry survey --at 12.5,4 --floor 1 --phone 00:00:5e:00:53:af --config rssentry.toml")]
pub struct SurveyArgs {
    /// Label (position ID) of your location. A survey point with this name supplies the coordinates
    #[arg(value_name = "LABEL", required_unless_present = "at")]
    label: Option<String>,
    /// Your phone's Wi-Fi MAC address on this network, or its ID in the feed
    #[arg(long, value_name = "MAC", value_parser = parse_phone_id)]
    phone: String,
    /// Coordinates of your location, in metres
    #[arg(long, value_name = "X,Y", value_parser = parse_coordinates, allow_hyphen_values = true)]
    at: Option<[f64; 2]>,
    /// Floor number [default: the survey point's, otherwise 0]
    #[arg(long, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i16).range(-999..=999))]
    floor: Option<i16>,
    /// Building name [default: the survey point's, otherwise the site's only building]
    #[arg(long, value_name = "NAME")]
    building: Option<String>,
    /// Stop after this many scans [default: 30, or at least 5 once they span two minutes]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    scans: Option<u16>,
    /// Survey file to append to
    #[arg(long, value_name = "FILE", default_value = "survey.csv")]
    out: PathBuf,
    #[command(flatten)]
    connection: ConnectionArgs,
}

/// The fields of the response to `GET /v1/site` that a survey uses.
#[derive(Deserialize)]
struct SiteResponse {
    aps: Vec<AccessPoint>,
    points: Vec<SurveyPoint>,
}

impl SurveyArgs {
    pub fn run_command(self) -> Result<()> {
        let client = self.connection.create_client()?;
        let site = self.fetch_site(&client)?;
        let station = self.resolve_station(&site)?;
        let station_name = format_station(&station);
        let inventory = ApTable::from_site(&site)?;
        let mut recording = Recording::start(&client, &self.phone, station, &self.out, inventory)?;
        tracing::info!(
            "recording {station_name}; stay there, and keep the phone's Wi-Fi traffic going"
        );
        let scan_count = recording.record_scans(self.scans.map(usize::from))?;

        let mut stdout = io::stdout();
        let file = self.out.display();
        writeln!(
            stdout,
            "Recorded {scan_count} scans of {station_name} in {file}. Latest RSS by AP:"
        )?;
        let latest_rss = recording.list_latest_rss();
        for (ap_name, dbm) in &latest_rss {
            writeln!(stdout, "  {dbm:>4} dBm  {ap_name}")?;
        }
        if latest_rss.len() < MIN_APS_PER_LOCATION {
            tracing::warn!(
                "fewer than {MIN_APS_PER_LOCATION} APs received the phone, \
                 so this location will be hard to distinguish from others"
            );
        }
        Ok(())
    }

    /// Prefers the service's site, which includes the points that were added in the console. Falls
    /// back to the site file if the service does not serve one.
    fn fetch_site(&self, client: &ServiceClient) -> Result<Site> {
        let mut response = client.send_request(Method::GET, "/v1/site", &[])?;
        if response.status() != StatusCode::OK {
            return Site::load(self.connection.config.load_config()?.site.as_deref());
        }
        let SiteResponse { aps, points } =
            serde_json::from_reader(BufReader::new(response.body_mut().as_reader()))
                .context("cannot parse the response to GET /v1/site")?;
        Ok(Site { aps, points, ..Site::default() })
    }

    /// Fills in what the options omit from the survey point of the same name, then from defaults.
    fn resolve_station(&self, site: &Site) -> Result<SurveyStation> {
        self.label.iter().chain(&self.building).try_for_each(|name| validate_name(name))?;
        let point = self.label.as_deref().and_then(|name| site.find_point(name));
        let building = self.building.as_deref().or(point.map(|point| &*point.building));
        let site_buildings = site
            .aps
            .iter()
            .map(|ap| &ap.building)
            .chain(site.points.iter().map(|point| &point.building));
        let default_building = site_buildings.unique().exactly_one().map_or("0", |name| name);
        Ok(SurveyStation {
            label: point.map(|point| point.name.to_string()).or(self.label.clone()),
            building: building.unwrap_or(default_building).into(),
            floor: self.floor.or(point.map(|point| point.floor)).unwrap_or_default(),
            coordinates_m: self.at.or(point.map(|point| [point.x, point.y])),
        })
    }
}

fn format_station(SurveyStation { label, floor, coordinates_m, .. }: &SurveyStation) -> String {
    let coordinates = coordinates_m.map(|[x, y]| format!("({x}, {y})"));
    format!("{} on floor {floor}", label.iter().chain(&coordinates).join(" "))
}

fn parse_coordinates(text: &str) -> Result<[f64; 2], &'static str> {
    let parse_metres =
        |text: &str| text.trim().parse().ok().filter(|&metres| is_valid_coordinate(metres));
    text.split_once(',')
        .and_then(|(x, y)| Some([parse_metres(x)?, parse_metres(y)?]))
        .ok_or("expected two numbers with decimal points, such as 12.5,4")
}

/// Rejects a mistyped MAC address, which would otherwise only show as minutes without readings.
fn parse_phone_id(text: &str) -> Result<String, &'static str> {
    let phone_id = text.trim();
    let groups = phone_id.split([':', '-']).collect_vec();
    let resembles_mac = groups.len() >= 5 && groups.iter().all(|group| group.len() <= 3);
    if phone_id.is_empty() || (resembles_mac && Mac::find_in(text).is_none()) {
        return Err("a MAC address has six pairs of hex digits, such as 00:00:5e:00:53:af");
    }
    Ok(phone_id.into())
}
