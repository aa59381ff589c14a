//! Damaged profiles.

use super::page::HtmlPage;
use super::profile::JobProfile;

const PROFILE: &str = r#"{"format":"ferry-profile","version":1,"ranks":[
{"job":1,"rank":0,"host":"a","finalized":true,"profile":{"seconds":2.5,"inside":null,
 "calls":[{"name":"MPI_Send","count":9,"seconds":1.5,"waiting":0.5}],"point_to_point":[{"to":1,"messages":9,"bytes":72}],
 "internal":[{"to":1,"messages":2,"bytes":0}],"one_sided":[],"sizes":[0,0,0,0,9]}},
{"job":1,"rank":1,"host":"b","finalized":false,"profile":{"seconds":2,"inside":"MPI_Put",
 "calls":[],"point_to_point":[],"internal":[],"one_sided":[{"to":0,"messages":1,"bytes":8}],"sizes":[]}}]}"#;

#[test]
fn profiles() {
    ferry_fuzz::fuzz_file(&[PROFILE], |path| {
        let Ok(job) = JobProfile::read(path) else { return false };
        let page = HtmlPage { title: "profile", job: &job }.to_string();
        assert!(!page.contains("NaN") && !page.contains("\"inf"), "{page}");
        true
    });
}
