-- A ledger of format 6 with levels, segments, a ratio, rails and a spare, as a server wrote it. Every later version must open it whole.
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
INSERT INTO "alembic_version" VALUES('6');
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
INSERT INTO "cells" VALUES('2f4736d4-937d-56bf-ae80-5c8000000000','whole:PGPU:','d318b3c5-9b86-492e-851a-11b3c43deef4',0);
INSERT INTO "cells" VALUES('f2d19a94-eed3-591a-87a2-d22900000000','counted:SRIOV_NET_VF:','d318b3c5-9b86-492e-851a-11b3c43deef4',0);
INSERT INTO "cells" VALUES('f2d19a94-eed3-591a-87a2-d22900000000','counted:SRIOV_NET_VF:','d318b3c5-9b86-492e-851a-11b3c43deef4',1);
INSERT INTO "cells" VALUES('e2659013-9512-5ace-a33b-214b00000000','whole:PGPU:','d318b3c5-9b86-492e-851a-11b3c43deef4',0);
INSERT INTO "cells" VALUES('b26f33ef-f559-5b1d-80df-261000000000','counted:SRIOV_NET_VF:','d318b3c5-9b86-492e-851a-11b3c43deef4',0);
INSERT INTO "cells" VALUES('b26f33ef-f559-5b1d-80df-261000000000','counted:SRIOV_NET_VF:','d318b3c5-9b86-492e-851a-11b3c43deef4',1);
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
INSERT INTO "consumers" VALUES('d318b3c5-9b86-492e-851a-11b3c43deef4','lab','job','{"uuid":"d318b3c5-9b86-492e-851a-11b3c43deef4","project":"lab","name":"job","state":"granted","created_at":"2026-12-31T13:11:36Z","request":{"needs":{"gpu":{"class":"PGPU"},"nic":{"class":"SRIOV_NET_VF","count":2}},"rules":[{"paired":"rail","needs":["gpu","nic"],"ratio":[1,2]}],"replicas":2,"hosts":{"rules":[{"same":"leaf","every":2},{"needs":["nic"],"aligned":"rail"}]},"spares":1},"relaxed":[],"shares":[[{"need":"gpu","provider":"2f4736d4-937d-56bf-ae80-5c8000000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}},{"need":"nic","provider":"f2d19a94-eed3-591a-87a2-d22900000000","resource_class":"SRIOV_NET_VF","amount":2,"footprint":{"mode":"counted:SRIOV_NET_VF:","slots":[0,1]}}],[{"need":"gpu","provider":"e2659013-9512-5ace-a33b-214b00000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}},{"need":"nic","provider":"b26f33ef-f559-5b1d-80df-261000000000","resource_class":"SRIOV_NET_VF","amount":2,"footprint":{"mode":"counted:SRIOV_NET_VF:","slots":[0,1]}}]],"least_span":true}');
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
INSERT INTO "events" VALUES(1,1798722696100307,NULL,NULL,NULL,'{"id":1,"at":"2026-12-31T13:11:36.100307Z","actor":"admin","kind":"fabric.changed","detail":"spine, leaf"}');
INSERT INTO "events" VALUES(2,1798722696115090,'a',NULL,NULL,'{"id":2,"at":"2026-12-31T13:11:36.115090Z","actor":"admin","kind":"host.added","host":"a"}');
INSERT INTO "events" VALUES(3,1798722696131299,'b',NULL,NULL,'{"id":3,"at":"2026-12-31T13:11:36.131299Z","actor":"admin","kind":"host.added","host":"b"}');
INSERT INTO "events" VALUES(4,1798722696163440,'a','lab','job','{"id":4,"at":"2026-12-31T13:11:36.163440Z","actor":"admin","kind":"claim.granted","host":"a","project":"lab","claim":"job","uuid":"d318b3c5-9b86-492e-851a-11b3c43deef4","units":[{"class":"PGPU","amount":1,"device":"gpu","slots":[0]},{"class":"SRIOV_NET_VF","amount":2,"device":"nic","slots":[0,1]}]}');
INSERT INTO "events" VALUES(5,1798722696163440,'b','lab','job','{"id":5,"at":"2026-12-31T13:11:36.163440Z","actor":"admin","kind":"claim.granted","host":"b","project":"lab","claim":"job","uuid":"d318b3c5-9b86-492e-851a-11b3c43deef4","units":[{"class":"PGPU","amount":1,"device":"gpu","slots":[0]},{"class":"SRIOV_NET_VF","amount":2,"device":"nic","slots":[0,1]}]}');
CREATE TABLE fabrics (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "fabrics" VALUES('fleet','{"levels":["spine","leaf"]}');
CREATE TABLE head (
	id INTEGER NOT NULL, 
	ledger TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	token TEXT NOT NULL, home TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "head" VALUES(1,'9e8a8912-f61c-424d-b1a3-dc5cda988257',4,'cb9031b33ef05053',NULL);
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
INSERT INTO "log" VALUES(1,'848bf7b7c02e3826','{"changes":[{"fabrics":{"fleet":{"levels":["spine","leaf"]}}}],"format":1}');
INSERT INTO "log" VALUES(2,'6144949ea3969550','{"changes":[{"providers":{"c16e6cf5-d0d7-57b4-9dd8-cae800000000":{"uuid":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","name":"a","kind":"host","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","attributes":{"spine":"s","leaf":"l"},"management":{},"kubernetes":{}},"2f4736d4-937d-56bf-ae80-5c8000000000":{"uuid":"2f4736d4-937d-56bf-ae80-5c8000000000","name":"a_dev_gpu","kind":"device","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","device":"gpu","attributes":{"rail":"0"},"offers":[{"class":"PGPU"}],"kubernetes":{},"health":{}},"f2d19a94-eed3-591a-87a2-d22900000000":{"uuid":"f2d19a94-eed3-591a-87a2-d22900000000","name":"a_dev_nic","kind":"device","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","device":"nic","attributes":{"rail":"0"},"offers":[{"class":"SRIOV_NET_VF","count":2}],"kubernetes":{},"health":{}}}}],"format":1}');
INSERT INTO "log" VALUES(3,'e8fd2622539f303f','{"changes":[{"providers":{"a83fed50-ce96-5926-b4c4-340900000000":{"uuid":"a83fed50-ce96-5926-b4c4-340900000000","name":"b","kind":"host","root":"a83fed50-ce96-5926-b4c4-340900000000","attributes":{"spine":"s","leaf":"l"},"management":{},"kubernetes":{}},"e2659013-9512-5ace-a33b-214b00000000":{"uuid":"e2659013-9512-5ace-a33b-214b00000000","name":"b_dev_gpu","kind":"device","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"a83fed50-ce96-5926-b4c4-340900000000","device":"gpu","attributes":{"rail":"0"},"offers":[{"class":"PGPU"}],"kubernetes":{},"health":{}},"b26f33ef-f559-5b1d-80df-261000000000":{"uuid":"b26f33ef-f559-5b1d-80df-261000000000","name":"b_dev_nic","kind":"device","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"a83fed50-ce96-5926-b4c4-340900000000","device":"nic","attributes":{"rail":"0"},"offers":[{"class":"SRIOV_NET_VF","count":2}],"kubernetes":{},"health":{}}}}],"format":1}');
INSERT INTO "log" VALUES(4,'b32c9a460747effc','{"changes":[{"consumers":{"d318b3c5-9b86-492e-851a-11b3c43deef4":{"uuid":"d318b3c5-9b86-492e-851a-11b3c43deef4","project":"lab","name":"job","state":"granted","created_at":"2026-12-31T13:11:36Z","request":{"needs":{"gpu":{"class":"PGPU"},"nic":{"class":"SRIOV_NET_VF","count":2}},"rules":[{"paired":"rail","needs":["gpu","nic"],"ratio":[1,2]}],"replicas":2,"hosts":{"rules":[{"same":"leaf","every":2},{"needs":["nic"],"aligned":"rail"}]},"spares":1},"relaxed":[],"shares":[[{"need":"gpu","provider":"2f4736d4-937d-56bf-ae80-5c8000000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}},{"need":"nic","provider":"f2d19a94-eed3-591a-87a2-d22900000000","resource_class":"SRIOV_NET_VF","amount":2,"footprint":{"mode":"counted:SRIOV_NET_VF:","slots":[0,1]}}],[{"need":"gpu","provider":"e2659013-9512-5ace-a33b-214b00000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}},{"need":"nic","provider":"b26f33ef-f559-5b1d-80df-261000000000","resource_class":"SRIOV_NET_VF","amount":2,"footprint":{"mode":"counted:SRIOV_NET_VF:","slots":[0,1]}}]],"least_span":true,"preparation":{},"queue":{},"lifetime":{}}},"generations":{"2f4736d4-937d-56bf-ae80-5c8000000000":1,"f2d19a94-eed3-591a-87a2-d22900000000":1,"e2659013-9512-5ace-a33b-214b00000000":1,"b26f33ef-f559-5b1d-80df-261000000000":1}}],"format":1}');
CREATE TABLE modes (
	device TEXT NOT NULL, 
	mode TEXT NOT NULL, 
	PRIMARY KEY (device), 
	CONSTRAINT the_mode_of_a_device UNIQUE (device, mode), 
	CONSTRAINT a_held_device_stays FOREIGN KEY(device) REFERENCES providers (uuid)
);
INSERT INTO "modes" VALUES('2f4736d4-937d-56bf-ae80-5c8000000000','whole:PGPU:');
INSERT INTO "modes" VALUES('f2d19a94-eed3-591a-87a2-d22900000000','counted:SRIOV_NET_VF:');
INSERT INTO "modes" VALUES('e2659013-9512-5ace-a33b-214b00000000','whole:PGPU:');
INSERT INTO "modes" VALUES('b26f33ef-f559-5b1d-80df-261000000000','counted:SRIOV_NET_VF:');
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
INSERT INTO "providers" VALUES('c16e6cf5-d0d7-57b4-9dd8-cae800000000','a','{"uuid":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","name":"a","kind":"host","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","attributes":{"spine":"s","leaf":"l"}}',0);
INSERT INTO "providers" VALUES('2f4736d4-937d-56bf-ae80-5c8000000000','a_dev_gpu','{"uuid":"2f4736d4-937d-56bf-ae80-5c8000000000","name":"a_dev_gpu","kind":"device","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","device":"gpu","attributes":{"rail":"0"},"offers":[{"class":"PGPU"}]}',1);
INSERT INTO "providers" VALUES('f2d19a94-eed3-591a-87a2-d22900000000','a_dev_nic','{"uuid":"f2d19a94-eed3-591a-87a2-d22900000000","name":"a_dev_nic","kind":"device","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","device":"nic","attributes":{"rail":"0"},"offers":[{"class":"SRIOV_NET_VF","count":2}]}',1);
INSERT INTO "providers" VALUES('a83fed50-ce96-5926-b4c4-340900000000','b','{"uuid":"a83fed50-ce96-5926-b4c4-340900000000","name":"b","kind":"host","root":"a83fed50-ce96-5926-b4c4-340900000000","attributes":{"spine":"s","leaf":"l"}}',0);
INSERT INTO "providers" VALUES('e2659013-9512-5ace-a33b-214b00000000','b_dev_gpu','{"uuid":"e2659013-9512-5ace-a33b-214b00000000","name":"b_dev_gpu","kind":"device","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"a83fed50-ce96-5926-b4c4-340900000000","device":"gpu","attributes":{"rail":"0"},"offers":[{"class":"PGPU"}]}',1);
INSERT INTO "providers" VALUES('b26f33ef-f559-5b1d-80df-261000000000','b_dev_nic','{"uuid":"b26f33ef-f559-5b1d-80df-261000000000","name":"b_dev_nic","kind":"device","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"a83fed50-ce96-5926-b4c4-340900000000","device":"nic","attributes":{"rail":"0"},"offers":[{"class":"SRIOV_NET_VF","count":2}]}',1);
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
INSERT INTO "receipts" VALUES('306b39d3c6fa0f58a344347cced618c6',0.0,'{"key":"306b39d3c6fa0f58a344347cced618c6","fingerprint":"660bb458545347f723fed4658b81507e"}');
INSERT INTO "receipts" VALUES('b4eaacc791e7cc7e6f7200e1f0467209',0.0,'{"key":"b4eaacc791e7cc7e6f7200e1f0467209","fingerprint":"ba811aeba20455e2bf6c223dfd86b844"}');
INSERT INTO "receipts" VALUES('724176ed80c49cec131355186ef73203',0.0,'{"key":"724176ed80c49cec131355186ef73203","fingerprint":"f71c58b1df122f4af31f08e578fb63dd"}');
INSERT INTO "receipts" VALUES('16862cb31537443157a7b4459eccfdfc',0.0,'{"key":"16862cb31537443157a7b4459eccfdfc","fingerprint":"6c8738610a9e4958ac268b7f75c5753a","claims":["d318b3c5-9b86-492e-851a-11b3c43deef4"]}');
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
CREATE INDEX ix_cells_consumer ON cells (consumer);
CREATE INDEX events_by_time ON events (at);
CREATE INDEX events_by_host ON events (host, id);
CREATE INDEX events_by_claim ON events (claim, id);
CREATE INDEX events_by_project ON events (project, id);
CREATE INDEX receipts_by_age ON receipts (served);
COMMIT;
