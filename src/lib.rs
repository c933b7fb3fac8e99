mod model;

mod lang;
