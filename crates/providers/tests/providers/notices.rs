//! The answers here are model-written, from the APIs' references. No real cloud gave them.

use std::time::Duration;

use haulout_health::Action;
use haulout_providers::Error::Busy;
use haulout_providers::{Environment, Notice, Notices, Remedy};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::{Fixture, Seen, Server, assert_fails};

fn second(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn notices(settings: Value, vars: &[(&str, &str)]) -> Notices {
    let environment = Environment::loopback(vars).with_time_limit(Duration::from_secs(4));
    Notices::new(&serde_json::from_value(settings).unwrap(), environment).unwrap()
}

fn body(seen: &Seen) -> Value {
    serde_json::from_str(&seen.body).unwrap()
}

#[tokio::test]
async fn aws_is_read_to_the_last_page_through_throttling_or_not_at_all() {
    let (server, mut aws) = start_aws().await;
    let event = |arn, status| {
        let code = match arn {
            "a" => "AWS_EC2_SYSTEM_REBOOT_MAINTENANCE_SCHEDULED",
            "other" => "AWS_EC2_PLANNED_LIFECYCLE_EVENT",
            _ => "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED",
        };
        json!({"arn": arn, "eventTypeCode": code, "statusCode": status, "startTime": 1.8e9, "lastUpdatedTime": 1800000060.5})
    };
    let entity = |arn, id, status| json!({"eventArn": arn, "entityValue": id, "statusCode": status, "lastUpdatedTime": 1800000030});
    let described = |arn, text| json!({"event": {"arn": arn}, "eventDescription": {"latestDescription": text}});
    server
        .answer(400, json!({"__type": "com.amazon.coral.availability#ThrottlingException"}))
        .answer(200, json!({"events": [event("a", "upcoming")], "nextToken": "more"}))
        .answer(200, json!({"events": [event("b", "open"), event("c", "open"), event("other", "open")]}))
        .answer(200, json!({"events": [event("c", "closed")]}))
        .answer(
            200,
            json!({"entities": [entity("a", "i-1", "PENDING"), entity("a", "i-2", "RESOLVED")], "nextToken": "rest"}),
        )
        .answer(200, json!({"entities": [entity("b", "arn:aws:ec2:r:1:instance/i-3", ""), entity("c", "i-4", "")]}))
        .answer(
            200,
            json!({"successfulSet": [
            described("a", "* What do I need to do?\r\nStop and\nstart it, or launch a new one."),
            described("b", "It will reboot.\nWHAT DO I NEED TO DO?\nLaunch a new instance."),
        ], "failedSet": [{"eventArn": "c"}]}),
        );
    let found = aws.poll(second(900), second(0)).await.unwrap();
    assert_eq!(
        found.iter().map(|it| (it.instance.as_str(), it.start, it.ended, it.remedy)).collect::<Vec<_>>(),
        [
            ("i-1", second(0), None, Remedy::StopAndStart),
            ("i-2", second(0), Some(second(30)), Remedy::StopAndStart),
            ("i-3", second(0), None, Remedy::Replace),
            ("i-4", second(0), Some(second(60)), Remedy::StopAndStart),
        ]
    );
    let [_, first, next, closed, _, rest, details] = server.took();
    assert_eq!(first.headers["x-amz-target"], "AWSHealth_20160804.DescribeEvents");
    assert!(first.headers["authorization"].to_str().unwrap().contains("/us-east-1/health/aws4_request"));
    assert_eq!(body(&first)["filter"]["regions"], json!(["eu-west-1"]));
    assert_eq!([&body(&next)["nextToken"], &body(&rest)["nextToken"]], ["more", "rest"]);
    assert_eq!(body(&closed)["filter"]["lastUpdatedTimes"], json!([{"from": 1_800_000_000}]));
    assert_eq!(body(&details), json!({"eventArns": ["a", "b", "c"]}));

    server.answer(200, "{}").answer(400, json!({"__type": "SubscriptionRequiredException"}));
    assert_fails(aws.poll(second(900), second(0)).await, Busy, "support plan");
    server.answer(200, "<html>");
    assert_fails(aws.poll(second(900), second(0)).await, Busy, "cannot be read");
    server.answer(503, "").answer(503, "").answer(503, "");
    assert_fails(aws.poll(second(900), second(0)).await, Busy, "503");
    server.took::<6>();
}

async fn start_aws() -> (Server, Notices) {
    let server = Server::start().await;
    let keys = [("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")];
    let aws = notices(json!({"aws": {"region": "eu-west-1", "endpoint": server.url}}), &keys);
    (server, aws)
}

fn aws_event(arn: &str, code: &str, category: &str, status: &str, at: i64) -> Value {
    let (code, at) = (format!("AWS_EC2_{code}"), second(at).as_second());
    json!({"arn": arn, "eventTypeCode": code, "eventTypeCategory": category, "statusCode": status, "startTime": at, "lastUpdatedTime": at})
}

// link-05
#[tokio::test]
async fn an_instance_that_must_move_is_neither_rebooted_nor_destroyed_by_default() {
    let (server, mut aws) = start_aws().await;
    let moves = (Action::Custom, "STOP_START_VM");
    for (code, cause, advice, expected) in [
        ("PERSISTENT_INSTANCE_RETIREMENT_SCHEDULED", "", "Stop and start the instance.", moves),
        ("INSTANCE_STOP_SCHEDULED", "", "", moves),
        ("INSTANCE_RETIREMENT_EXPEDITED", "", "A reboot is no help. Launch a new one.", moves),
        ("INSTANCE_POWER_MAINTENANCE_SCHEDULED", "", "Avoid the reboot by stopping and starting it.", moves),
        ("MAINTENANCE_SCHEDULED", "The hardware is degraded.", "Expect a reboot.", moves),
        ("INSTANCE_REBOOT_MAINTENANCE_SCHEDULED", "", "Reboot it.", (Action::RestartVm, "")),
        ("INSTANCE_RETIREMENT_SCHEDULED", "", "Replace the instance.", (Action::ReplaceVm, "")),
        ("INSTANCE_NETWORK_MAINTENANCE_SCHEDULED", "", "Nothing.", (Action::None, "")),
        ("ULTRASERVER_MAINTENANCE_INITIATED", "", "Launch a new one.", (Action::None, "")),
    ] {
        let description = json!({"latestDescription": format!("{cause}\n* What do I need to do?\n{advice}")});
        server
            .answer(200, json!({"events": [aws_event("a", code, "scheduledChange", "open", 0)]}))
            .answer(200, "{}")
            .answer(200, json!({"entities": [{"eventArn": "a", "entityValue": "i-1"}]}))
            .answer(200, json!({"successfulSet": [{"event": {"arn": "a"}, "eventDescription": description}]}));
        let [notice] = aws.poll(second(0), second(0)).await.unwrap().try_into().unwrap();
        assert_eq!(notice.remedy.action(), expected, "{code}");
    }
}

// link-05
#[tokio::test]
async fn an_ultraservers_notice_reaches_its_instances_until_a_later_completion() {
    let (server, mut aws) = start_aws().await;
    let open = [
        aws_event("down", "ULTRASERVER_MAINTENANCE_INITIATED", "issue", "open", 100),
        aws_event("less", "ULTRASERVER_CAPACITY_REDUCED", "accountNotification", "open", 300),
        aws_event("retired", "INSTANCE_RETIREMENT_SCHEDULED", "scheduledChange", "open", 50),
        aws_event("news", "MAINTENANCE_SCHEDULED", "accountNotification", "open", 0),
    ];
    let closed = [
        aws_event("back", "ULTRASERVER_MAINTENANCE_COMPLETED", "accountNotification", "closed", 200),
        aws_event("old", "MAINTENANCE_SCHEDULED", "scheduledChange", "closed", 200),
    ];
    let entities = [
        ("down", "i-1"),
        ("down", "i-2"),
        ("less", "i-3"),
        ("retired", "i-4"),
        ("back", "i-1"),
        ("back", "i-3"),
        ("back", "i-4"),
    ]
    .map(|(arn, id)| json!({"eventArn": arn, "entityValue": id}));
    server.answer(200, json!({"events": open})).answer(200, json!({"events": closed}));
    server.answer(200, json!({"entities": entities})).answer(200, "{}");
    let found = aws.poll(second(9900), second(9000)).await.unwrap();
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (it.instance.as_str(), it.ended))),
        [("i-1", Some(second(200))), ("i-2", None), ("i-3", None), ("i-4", None)]
    );
    let [first, closed, _, details] = server.took();
    assert_eq!(body(&first)["filter"]["eventTypeCategories"], Value::Null);
    assert_eq!(body(&closed)["filter"]["lastUpdatedTimes"], json!([{"from": second(100).as_second()}]));
    assert_eq!(body(&details), json!({"eventArns": ["back", "down", "less", "retired"]}));
}

#[tokio::test]
async fn gcp_is_followed_from_announcement_to_completion_whatever_the_order() {
    let (server, fixture) = (Server::start().await, Fixture::new().await);
    let token = fixture.file("token", "dummy");
    let settings = json!({"gcp": {"project": "p", "endpoint": server.url}});
    let mut gcp = notices(settings, &[("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE", &token)]);
    let entry = |at, id, method: &str, mut payload: Value| {
        payload["methodName"] = format!("compute.instances.{method}").into();
        json!({"timestamp": second(at), "resource": {"labels": {"instance_id": id, "zone": "z"}}, "protoPayload": payload})
    };
    let window = |status| json!({"metadata": {"maintenanceStatus": status, "windowStartTime": second(500), "windowEndTime": second(900)}});
    let pending = entry(0, "1", "upcomingMaintenance", window("PENDING"));
    let unannounced = entry(1, "2", "migrateOnHostMaintenance", json!({}));
    server
        .answer(429, json!({"error": {"status": "RESOURCE_EXHAUSTED"}}))
        .answer(200, json!({"nextPageToken": "more"}))
        .answer(200, json!({"entries": [pending, unannounced, {"textPayload": "noise"}]}));
    let metadata = [("gcp_zone".to_owned(), "z".to_owned())].into();
    let notice =
        Notice { instance: "1".into(), start: second(500), deadline: Some(second(900)), metadata, ..Notice::default() };
    assert_eq!(gcp.poll(second(10), second(0)).await, Ok(vec![notice]));
    let [_, _, next] = server.took();
    assert_eq!((next.line.as_str(), &body(&next)["pageToken"]), ("POST /v2/entries:list", &json!("more")));
    assert_eq!(next.headers["authorization"], "Bearer dummy");

    server.answer(403, json!({"error": {"status": "PERMISSION_DENIED", "message": "no"}}));
    assert_fails(gcp.poll(second(70), second(0)).await, Busy, "PERMISSION_DENIED");
    // Started early, by hand.
    server.answer(200, json!({"entries": [entry(100, "1", "upcomingMaintenance", window("ONGOING"))]}));
    assert_eq!(gcp.poll(second(130), second(0)).await.unwrap()[0].start, second(100));
    let [_, after_outage] = server.took();
    assert!(body(&after_outage)["filter"].as_str().unwrap().ends_with(&format!(">=\"{}\"", second(10 - 1800))));

    let done = json!({"status": {"message": "Maintenance window has completed for this instance."}});
    server.answer(200, json!({"entries": [entry(200, "1", "upcomingMaintenance", done), pending]}));
    let [ended] = gcp.poll(second(250), second(0)).await.unwrap().try_into().unwrap();
    assert_eq!((ended.start, ended.ended), (second(100), Some(second(200))));
}
