use haulout_providers::Error::{Busy, Refused, Unknown};
use haulout_providers::Signal::{Reboot, Terminate};
use serde_json::{Value, json};

use crate::emulator::Emulator;
use crate::harness::{Fixture, Kind, Server, assert_fails, machine, throttled};

const KEYS: &[(&str, &str)] = &[("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")];
const ID: &str = "aws:///us-east-1a/i-0123456789abcdef0";
const NEVER: &str = "2999-01-01T00:00:00Z";

fn settings(endpoint: &str) -> Value {
    json!({"aws": {"region": "us-east-1", "endpoint": endpoint}})
}

fn fault(code: &str) -> String {
    format!("<Response><Errors><Error><Code>{code}</Code><Message>a &amp; b</Message></Error></Errors></Response>")
}

fn element<'a>(xml: &'a str, name: &str) -> &'a str {
    xml.split_once(&format!("<{name}>")).unwrap_or_else(|| panic!("{xml}")).1.split_once('<').unwrap().0
}

#[tokio::test]
async fn moto_checks_the_signature_then_reboots_and_terminates() {
    let fixture = Fixture::new().await;
    // After the four calls that set it up, moto checks each call's signature and permissions.
    let vars = [("INITIAL_NO_AUTH_ACTION_COUNT", "4"), ("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")];
    let arguments = ["-H", "127.0.0.1", "-p", "0"];
    let Some(moto) = Emulator::start("moto.server", &arguments, &fixture.path(""), &vars).await else { return };
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let set_up = async |service: &str, form: &[(&str, &str)]| {
        let scope = format!("AWS4-HMAC-SHA256 Credential=dummy/20260101/us-east-1/{service}/aws4_request, Signature=0");
        client.post(&moto.url).header("authorization", scope).form(form).send().await.unwrap().text().await.unwrap()
    };
    let run = [("Action", "RunInstances"), ("ImageId", "ami-12345678"), ("MinCount", "1"), ("MaxCount", "1")];
    let instance = element(&set_up("ec2", &run).await, "instanceId").to_owned();
    let actions = ["ec2:RebootInstances", "ec2:TerminateInstances", "ec2:DescribeInstances"];
    let policy =
        json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": actions, "Resource": "*"}]});
    let (user, policy) = (("UserName", "haulout"), policy.to_string());
    set_up("iam", &[("Action", "CreateUser"), user]).await;
    set_up("iam", &[("Action", "PutUserPolicy"), user, ("PolicyName", "repair"), ("PolicyDocument", &policy)]).await;
    let key = set_up("iam", &[("Action", "CreateAccessKey"), user]).await;
    let with_secret = |secret| {
        let keys = [("AWS_ACCESS_KEY_ID", element(&key, "AccessKeyId")), ("AWS_SECRET_ACCESS_KEY", secret)];
        fixture.provider(settings(&moto.url), &keys)
    };
    let node = machine(&format!("aws:///us-east-1a/{instance}"));

    assert_fails(with_secret("wrong").send(Reboot, &node, "a").await, Busy, "AuthFailure");
    fixture.audited();
    let aws = with_secret(element(&key, "SecretAccessKey"));
    let id = aws.send(Reboot, &node, "a").await.unwrap();
    let call = format!("POST {}/?Action=RebootInstances&InstanceId.1={instance}&Version=2016-11-15", moto.url);
    assert_eq!(fixture.audited(), [(call, Some(200))]);
    assert_eq!(aws.is_done(Reboot, &node, &id).await, Ok(true));
    assert_fails(aws.send(Reboot, &machine(ID), "b").await, Refused, "InvalidInstanceID.NotFound");

    assert_eq!(aws.is_done(Terminate, &node, "").await, Ok(false));
    let id = aws.send(Terminate, &node, "c").await.unwrap();
    assert_eq!(aws.is_done(Terminate, &node, &id).await, Ok(true));
    assert_eq!(aws.is_done(Terminate, &machine(ID), &id).await, Ok(true));
}

#[tokio::test]
async fn errors_say_whether_ec2_can_have_acted() {
    let (fixture, ec2) = (Fixture::new().await, Server::start().await);
    let aws = fixture.provider(settings(&ec2.url), KEYS);
    for (status, code, kind) in [
        (503, "RequestLimitExceeded", throttled::<60> as Kind),
        (400, "RequestExpired", Busy),
        (403, "UnauthorizedOperation", Refused),
        (400, "IncorrectState", Refused),
        (500, "InternalError", Unknown),
        (503, "Unavailable", Unknown),
    ] {
        ec2.answer(status, fault(code));
        assert_fails(aws.send(Reboot, &machine(ID), "a").await, kind, &format!("{code} a & b"));
        ec2.took::<1>();
    }
    // link-04
    ec2.answer(503, fault("RequestLimitExceeded"));
    assert_fails(aws.is_done(Terminate, &machine(ID), "").await, throttled::<60>, "RequestLimitExceeded");
    ec2.answer(403, fault("UnauthorizedOperation")).answer(200, "<html/>").answer(200, "<R><reservationSet/></R>");
    assert_fails(aws.is_done(Terminate, &machine(ID), "").await, Busy, "UnauthorizedOperation");
    assert_fails(aws.is_done(Terminate, &machine(ID), "").await, Busy, "cannot be read");
    assert_eq!(aws.is_done(Terminate, &machine(ID), "").await, Ok(true));
}

#[tokio::test]
async fn a_provider_id_names_one_instance_in_the_region() {
    let (fixture, ec2) = (Fixture::new().await, Server::start().await);
    let aws = fixture.provider(settings(&ec2.url), KEYS);
    for id in
        ["", "gce://p/z-a/n", "aws:///us-east-1a/fargate-1", &format!("{ID}&InstanceId.2=i-1"), &format!("{ID}/x")]
    {
        assert_fails(aws.send(Reboot, &machine(id), "a").await, Refused, "not aws:///ZONE/INSTANCE");
    }
    for id in ["aws:///us-west-2a/i-01234567", "aws:///us-east-11a/i-01234567"] {
        assert_fails(aws.send(Reboot, &machine(id), "a").await, Refused, "allows only us-east-1");
    }
    ec2.took::<0>();
    for id in [ID, "aws:////i-01234567", "aws:///us-east-1-bos-1a/i-01234567"] {
        ec2.answer(
            200,
            "<RebootInstancesResponse><requestId>r-1</requestId><return>true</return></RebootInstancesResponse>",
        );
        assert_eq!(aws.send(Reboot, &machine(id), "a").await.unwrap(), "r-1");
    }
}

#[tokio::test]
async fn each_workload_identity_is_fetched_once_and_signs() {
    let (fixture, ec2, issuer) = (Fixture::new().await, Server::start().await, Server::start().await);
    let token = fixture.file("token", "dummy-jwt\n");
    let reboot_twice = async |vars: &[(&str, &str)]| {
        let aws = fixture.provider(settings(&ec2.url), vars);
        for intent in ["a", "b"] {
            ec2.answer(200, "");
            aws.send(Reboot, &machine(ID), intent).await.unwrap();
            let [call] = ec2.took();
            assert!(call.headers["authorization"].to_str().unwrap().starts_with("AWS4-HMAC-SHA256 Credential=key/"));
            assert_eq!(call.headers["x-amz-security-token"], "session");
        }
    };

    let role = "arn:aws:iam::123456789012:role/haulout";
    let instance_role = ("AWS_EC2_METADATA_SERVICE_ENDPOINT", issuer.url.as_str());
    let irsa = [
        ("AWS_ROLE_ARN", role),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", &token),
        ("AWS_ENDPOINT_URL_STS", &issuer.url),
        instance_role,
    ];
    let keys =
        "<AccessKeyId>key</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey><SessionToken>session</SessionToken>";
    let result = "AssumeRoleWithWebIdentityResult";
    issuer.answer(
        200,
        format!("<R><{result}><Credentials>{keys}<Expiration>{NEVER}</Expiration></Credentials></{result}></R>"),
    );
    reboot_twice(&irsa).await;
    let [exchange] = issuer.took().map(|seen| seen.form());
    assert_eq!([&exchange["RoleArn"], &exchange["WebIdentityToken"]], [role, "dummy-jwt"]);

    // The instance's role does not stand in for one that was denied.
    issuer.answer(403, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>no</Message></Error></ErrorResponse>");
    let denied = fixture.provider(settings(&ec2.url), &irsa);
    assert_fails(denied.send(Reboot, &machine(ID), "a").await, Busy, "the ServiceAccount's role");
    issuer.took::<1>();

    let keys = json!({
        "Code": "Success",
        "AccessKeyId": "key",
        "SecretAccessKey": "dummy",
        "Token": "session",
        "Expiration": NEVER,
    });
    issuer.answer(200, &keys);
    reboot_twice(&[
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &issuer.url),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token),
    ])
    .await;
    assert_eq!(issuer.took::<1>()[0].headers["authorization"], "dummy-jwt");

    issuer.answer(200, "ticket").answer(200, "node-role").answer(200, &keys);
    reboot_twice(&[instance_role]).await;
    assert_eq!(issuer.took::<3>()[2].line, "GET /latest/meta-data/iam/security-credentials/node-role");
}
