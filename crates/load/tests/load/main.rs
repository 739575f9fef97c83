mod checks;
mod lines;
mod loading;
mod machine;
mod ptx;
