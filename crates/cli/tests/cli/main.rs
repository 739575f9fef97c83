mod migrate;
mod ui;
