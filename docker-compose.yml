# Alice, Bob and a driver on one machine; see docs/deployment.md.
# Each has a volume for its key and store. They share only their public certificates.
name: duobayes

x-site: &site
  build: .
  user: "10001:10001"
  init: true
  read_only: true
  tmpfs: [/tmp]
  # Docker hands its own proxy settings to each container.
  environment: {no_grpc_proxy: "*"}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-holder: &holder
  <<: *site
  healthcheck:
    test: [CMD, duobayes, health, folder]
    interval: 30s
    timeout: 20s
    start_period: 60s

# In the short form, Compose takes a bare file name for a volume, and makes a folder of a wrong one.
x-data: &data
  type: bind
  target: /site/data.csv
  read_only: true
  bind: {create_host_path: false}

services:
  alice:
    <<: *holder
    command: duobayes-site holder alice ${ALICE_LISTEN:-0.0.0.0:7001} bob ${BOB_ADDRESS:-bob:7001}
    volumes:
      - <<: *data
        source: ${ALICE_DATA:-./deploy/example/alice.csv}
      - alice-folder:/site/folder
      - alice-certificate:/site/certificates/alice
      - bob-certificate:/site/certificates/bob:ro
      - driver-certificate:/site/certificates/driver:ro

  bob:
    <<: *holder
    command: duobayes-site holder bob ${BOB_LISTEN:-0.0.0.0:7001} alice
    volumes:
      - <<: *data
        source: ${BOB_DATA:-./deploy/example/bob.csv}
      - bob-folder:/site/folder
      - alice-certificate:/site/certificates/alice:ro
      - bob-certificate:/site/certificates/bob
      - driver-certificate:/site/certificates/driver:ro

  driver:
    <<: *site
    command: >-
      duobayes-site driver ${ALICE_ADDRESS:-alice:7001} ${BOB_ADDRESS:-bob:7001}
      --study example --out results/example --force --structure exact
      ${SEARCH:---order asia,smoke,tub,lung,bronc,either,xray,dysp}
    depends_on: [alice, bob]
    volumes:
      - driver-folder:/site/folder
      - results:/site/results
      - alice-certificate:/site/certificates/alice:ro
      - bob-certificate:/site/certificates/bob:ro
      - driver-certificate:/site/certificates/driver

volumes:
  alice-folder:
  bob-folder:
  driver-folder:
  alice-certificate:
  bob-certificate:
  driver-certificate:
  results:
