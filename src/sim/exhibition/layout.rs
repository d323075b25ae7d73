//! The exhibition's geometry: floors, rooms, doors, stairs and exhibits.

use itertools::iproduct;

use crate::site::Location;

pub const BUILDING_NAME: &str = "hall";
pub const FLOORS: [i16; 2] = [0, 1];

/// A floor is one row of square rooms along the x axis.
pub const ROOM_SIZE_M: f64 = 24.0;
pub const ROOMS_PER_FLOOR: usize = 4;
pub const HALL_LENGTH_M: f64 = ROOM_SIZE_M * ROOMS_PER_FLOOR as f64;

/// The centre of each doorway. The entrance is the ground floor's doorway at x = 0.
pub const DOOR_Y_M: f64 = 7.0;
pub const DOOR_WIDTH_M: f64 = 5.0;

/// The centres of the staircases, one at each end of the hall.
pub const STAIRS_X_M: [f64; 2] = [3.5, HALL_LENGTH_M - 3.5];
pub const STAIRS_Y_M: f64 = 2.3;

/// The photo at the centre of each room. Its name is the room's label.
pub const EXHIBITS: [(&str, Location); 8] = [
    ("eagle", make_location(0, 12.0, 12.0)),
    ("owl", make_location(0, 36.0, 12.0)),
    ("heron", make_location(0, 60.0, 12.0)),
    ("falcon", make_location(0, 84.0, 12.0)),
    ("swift", make_location(1, 12.0, 12.0)),
    ("puffin", make_location(1, 36.0, 12.0)),
    ("raven", make_location(1, 60.0, 12.0)),
    ("kestrel", make_location(1, 84.0, 12.0)),
];

/// Returns a location in the exhibition's only building. `x` and `y` are in metres.
pub const fn make_location(floor: i16, x: f64, y: f64) -> Location {
    Location { building: 0, floor, x, y }
}

/// Yields the centre of each square of a grid with spacing `step_m`, on every floor.
pub fn iter_grid_locations(step_m: f64) -> impl Iterator<Item = Location> {
    let iter_centres = |length_m: f64| {
        (0..(length_m / step_m) as usize).map(move |index| (index as f64 + 0.5) * step_m)
    };
    iproduct!(FLOORS, iter_centres(HALL_LENGTH_M), iter_centres(ROOM_SIZE_M))
        .map(|(floor, x, y)| make_location(floor, x, y))
}

/// Returns the name of the exhibit nearest to `location` on its floor.
pub fn find_room_label(location: &Location) -> Option<&'static str> {
    EXHIBITS
        .iter()
        .filter(|(_, exhibit)| exhibit.floor == location.floor)
        .min_by_key(|(_, exhibit)| exhibit.distance_m(location).to_bits())
        .map(|&(name, _)| name)
}
