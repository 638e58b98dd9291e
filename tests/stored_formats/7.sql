-- A ledger of format 7 with a claim that was relabelled, and its usage, as a server wrote it. Every later version must open it whole.
BEGIN TRANSACTION;
CREATE TABLE accelerator_requests (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('7');
CREATE TABLE bookmarks (
	issuer TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	PRIMARY KEY (issuer)
);
CREATE TABLE cells (
	device TEXT NOT NULL, 
	mode TEXT NOT NULL, 
	consumer TEXT NOT NULL, 
	cell INTEGER NOT NULL, 
	PRIMARY KEY (device, cell), 
	CONSTRAINT a_cell_has_a_holder FOREIGN KEY(consumer) REFERENCES consumers (uuid), 
	CONSTRAINT one_mode_at_a_time FOREIGN KEY(device, mode) REFERENCES modes (device, mode)
);
INSERT INTO "cells" VALUES('56425f7b-167f-5a75-b317-c13000000000','whole:PGPU:','ebd460d1-b57c-4b6c-b0f0-76a40d2b852e',0);
CREATE TABLE cleanups (
	uuid TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (uuid)
);
CREATE TABLE consumers (
	uuid TEXT NOT NULL, 
	project TEXT NOT NULL, 
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (uuid), 
	CONSTRAINT one_claim_for_a_name UNIQUE (project, name)
);
INSERT INTO "consumers" VALUES('ebd460d1-b57c-4b6c-b0f0-76a40d2b852e','lab','job','{"uuid":"ebd460d1-b57c-4b6c-b0f0-76a40d2b852e","project":"lab","name":"job","state":"granted","created_at":"2030-01-01T00:00:00Z","request":{"needs":{"gpu":{"class":"PGPU"}},"hosts":{},"labels":{"team":"speech"}},"relaxed":[],"shares":[[{"need":"gpu","provider":"56425f7b-167f-5a75-b317-c13000000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]],"revision":2,"usage_since":1893463200000}');
CREATE TABLE credentials (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE device_profiles (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE events (
	id BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	host TEXT, 
	project TEXT, 
	claim TEXT, 
	body TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES(1,1893456000000000,'box',NULL,NULL,'{"id":1,"at":"2030-01-01T00:00:00Z","actor":"slotwise","kind":"host.added","host":"box"}');
INSERT INTO "events" VALUES(2,1893456000000000,'box','lab','job','{"id":2,"at":"2030-01-01T00:00:00Z","actor":"slotwise","kind":"claim.granted","host":"box","project":"lab","claim":"job","uuid":"ebd460d1-b57c-4b6c-b0f0-76a40d2b852e","units":[{"class":"PGPU","amount":1,"device":"gpu0","slots":[0]}]}');
INSERT INTO "events" VALUES(3,1893463200000000,NULL,'lab','job','{"id":3,"at":"2030-01-01T02:00:00Z","actor":"slotwise","kind":"claim.relabelled","project":"lab","claim":"job","uuid":"ebd460d1-b57c-4b6c-b0f0-76a40d2b852e","detail":"team=speech"}');
CREATE TABLE fabrics (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE head (
	id INTEGER NOT NULL, 
	ledger TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	token TEXT NOT NULL, home TEXT, usage_since BIGINT, 
	PRIMARY KEY (id)
);
INSERT INTO "head" VALUES(1,'3622cfaf-9bcb-487b-a8a5-50a9af222a33',3,'bf9d0cc774fa0352',NULL,NULL);
CREATE TABLE heartbeats (
	host TEXT NOT NULL, 
	beat TEXT NOT NULL, 
	PRIMARY KEY (host)
);
CREATE TABLE log (
	revision BIGINT NOT NULL, 
	previous_token TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (revision)
);
INSERT INTO "log" VALUES(1,'972b789b5ee623b3','{"changes":[{"providers":{"41b876df-b687-5e77-8048-29ed00000000":{"uuid":"41b876df-b687-5e77-8048-29ed00000000","name":"box","kind":"host","root":"41b876df-b687-5e77-8048-29ed00000000","management":{},"kubernetes":{}},"0e8076bd-5bfe-5d37-8e5f-93f900000000":{"uuid":"0e8076bd-5bfe-5d37-8e5f-93f900000000","name":"box_numa_0","kind":"numa","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"41b876df-b687-5e77-8048-29ed00000000","numa":0,"kubernetes":{}},"367816ac-6bb1-5f78-a9fc-111800000000":{"uuid":"367816ac-6bb1-5f78-a9fc-111800000000","name":"box_numa_1","kind":"numa","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"41b876df-b687-5e77-8048-29ed00000000","numa":1,"kubernetes":{}},"56425f7b-167f-5a75-b317-c13000000000":{"uuid":"56425f7b-167f-5a75-b317-c13000000000","name":"box_dev_gpu0","kind":"device","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"0e8076bd-5bfe-5d37-8e5f-93f900000000","numa":0,"device":"gpu0","attributes":{"pcie_switch":"0","serial":"s0","product":"H100"},"offers":[{"class":"PGPU"}],"kubernetes":{},"health":{}},"90a4d632-9379-59e4-8971-317100000000":{"uuid":"90a4d632-9379-59e4-8971-317100000000","name":"box_dev_gpu1","kind":"device","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"367816ac-6bb1-5f78-a9fc-111800000000","numa":1,"device":"gpu1","attributes":{"pcie_switch":"0","serial":"s1","product":"H100"},"offers":[{"class":"PGPU"}],"kubernetes":{},"health":{}}}}],"format":1}');
INSERT INTO "log" VALUES(2,'8bb3e6d7dcd69c5c','{"changes":[{"consumers":{"ebd460d1-b57c-4b6c-b0f0-76a40d2b852e":{"uuid":"ebd460d1-b57c-4b6c-b0f0-76a40d2b852e","project":"lab","name":"job","state":"granted","created_at":"2030-01-01T00:00:00Z","request":{"needs":{"gpu":{"class":"PGPU"}},"hosts":{},"labels":{"team":"vision"}},"relaxed":[],"shares":[[{"need":"gpu","provider":"56425f7b-167f-5a75-b317-c13000000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]],"usage_since":1893456000000,"preparation":{},"queue":{},"lifetime":{}}},"generations":{"56425f7b-167f-5a75-b317-c13000000000":1}}],"format":1}');
INSERT INTO "log" VALUES(3,'1a0c10343de9a013','{"changes":[{"progressed":[{"uuid":"ebd460d1-b57c-4b6c-b0f0-76a40d2b852e","project":"lab","name":"job","state":"granted","created_at":"2030-01-01T00:00:00Z","request":{"needs":{"gpu":{"class":"PGPU"}},"hosts":{},"labels":{"team":"speech"}},"relaxed":[],"shares":[[{"need":"gpu","provider":"56425f7b-167f-5a75-b317-c13000000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]],"revision":2,"usage_since":1893463200000,"preparation":{},"queue":{},"lifetime":{}}]}],"format":1}');
CREATE TABLE modes (
	device TEXT NOT NULL, 
	mode TEXT NOT NULL, 
	PRIMARY KEY (device), 
	CONSTRAINT the_mode_of_a_device UNIQUE (device, mode), 
	CONSTRAINT a_held_device_stays FOREIGN KEY(device) REFERENCES providers (uuid)
);
INSERT INTO "modes" VALUES('56425f7b-167f-5a75-b317-c13000000000','whole:PGPU:');
CREATE TABLE profiles (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE providers (
	uuid TEXT NOT NULL, 
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	generation BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (uuid), 
	CONSTRAINT one_provider_for_a_name UNIQUE (name)
);
INSERT INTO "providers" VALUES('41b876df-b687-5e77-8048-29ed00000000','box','{"uuid":"41b876df-b687-5e77-8048-29ed00000000","name":"box","kind":"host","root":"41b876df-b687-5e77-8048-29ed00000000"}',0);
INSERT INTO "providers" VALUES('0e8076bd-5bfe-5d37-8e5f-93f900000000','box_numa_0','{"uuid":"0e8076bd-5bfe-5d37-8e5f-93f900000000","name":"box_numa_0","kind":"numa","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"41b876df-b687-5e77-8048-29ed00000000","numa":0}',0);
INSERT INTO "providers" VALUES('367816ac-6bb1-5f78-a9fc-111800000000','box_numa_1','{"uuid":"367816ac-6bb1-5f78-a9fc-111800000000","name":"box_numa_1","kind":"numa","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"41b876df-b687-5e77-8048-29ed00000000","numa":1}',0);
INSERT INTO "providers" VALUES('56425f7b-167f-5a75-b317-c13000000000','box_dev_gpu0','{"uuid":"56425f7b-167f-5a75-b317-c13000000000","name":"box_dev_gpu0","kind":"device","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"0e8076bd-5bfe-5d37-8e5f-93f900000000","numa":0,"device":"gpu0","attributes":{"pcie_switch":"0","serial":"s0","product":"H100"},"offers":[{"class":"PGPU"}]}',1);
INSERT INTO "providers" VALUES('90a4d632-9379-59e4-8971-317100000000','box_dev_gpu1','{"uuid":"90a4d632-9379-59e4-8971-317100000000","name":"box_dev_gpu1","kind":"device","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"367816ac-6bb1-5f78-a9fc-111800000000","numa":1,"device":"gpu1","attributes":{"pcie_switch":"0","serial":"s1","product":"H100"},"offers":[{"class":"PGPU"}]}',0);
CREATE TABLE quotas (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE receipts (
	"key" TEXT NOT NULL, 
	served DOUBLE NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE reports (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE restores (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE sign_outs (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE terms (
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	PRIMARY KEY (kind, name)
);
CREATE TABLE uptime (
	period BIGINT NOT NULL, 
	served DOUBLE NOT NULL, 
	at TEXT NOT NULL, 
	last_event BIGINT NOT NULL, 
	disputed DOUBLE, 
	PRIMARY KEY (period)
);
CREATE TABLE usage (
	ended BIGINT NOT NULL, 
	revision BIGINT NOT NULL, 
	position INTEGER NOT NULL, 
	started BIGINT NOT NULL, 
	project TEXT NOT NULL, 
	claim TEXT NOT NULL, 
	uuid TEXT NOT NULL, 
	labels TEXT NOT NULL, 
	units TEXT NOT NULL, 
	PRIMARY KEY (ended, revision, position)
)
 WITHOUT ROWID

;
INSERT INTO "usage" VALUES(1893463200000,3,0,1893456000000,'lab','job','ebd460d1-b57c-4b6c-b0f0-76a40d2b852e','{"team":"vision"}','[["PGPU","","H100",1]]');
CREATE INDEX ix_cells_consumer ON cells (consumer);
CREATE INDEX events_by_time ON events (at);
CREATE INDEX events_by_host ON events (host, id);
CREATE INDEX events_by_claim ON events (claim, id);
CREATE INDEX events_by_project ON events (project, id);
CREATE INDEX receipts_by_age ON receipts (served);
COMMIT;
