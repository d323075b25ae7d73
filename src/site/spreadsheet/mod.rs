//! Reads CSV files leniently, as people and spreadsheet programs save them.

mod columns;
mod limits;
mod row;
mod table;

pub use self::columns::{ColumnMap, ColumnRole, CsvOptions, normalize_header};
pub use self::row::{Row, escape_formula};
pub use self::table::CsvTable;
