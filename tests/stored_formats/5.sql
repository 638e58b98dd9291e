-- A ledger of format 5 with dedicated cores and network settings, as a server wrote it. Every later version must open it whole.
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
INSERT INTO "alembic_version" VALUES('5');
CREATE TABLE bookmarks (
	issuer TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	PRIMARY KEY (issuer)
);
INSERT INTO "bookmarks" VALUES('80a6ac91aceaade4',1);
CREATE TABLE cells (
	device TEXT NOT NULL, 
	mode TEXT NOT NULL, 
	consumer TEXT NOT NULL, 
	cell INTEGER NOT NULL, 
	PRIMARY KEY (device, cell), 
	CONSTRAINT a_cell_has_a_holder FOREIGN KEY(consumer) REFERENCES consumers (uuid), 
	CONSTRAINT one_mode_at_a_time FOREIGN KEY(device, mode) REFERENCES modes (device, mode)
);
INSERT INTO "cells" VALUES('0e8076bd-5bfe-5d37-8e5f-93f900000000','dedicated','e64c93ac-2c6a-4fdf-9592-696ad9633a0c',2);
INSERT INTO "cells" VALUES('0e8076bd-5bfe-5d37-8e5f-93f900000000','dedicated','e64c93ac-2c6a-4fdf-9592-696ad9633a0c',6);
INSERT INTO "cells" VALUES('69d96c33-13f8-50c7-ac9e-8f5b00000000','counted:SRIOV_NET_VF:','e64c93ac-2c6a-4fdf-9592-696ad9633a0c',0);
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
INSERT INTO "consumers" VALUES('e64c93ac-2c6a-4fdf-9592-696ad9633a0c','lab','vm','{"uuid":"e64c93ac-2c6a-4fdf-9592-696ad9633a0c","project":"lab","name":"vm","state":"granted","created_at":"2026-12-31T10:34:36Z","request":{"needs":{"pcpu":{"class":"PCPU"},"sriov_net_vf":{"class":"SRIOV_NET_VF","network":{"mac":"auto","vlan":105}}},"hosts":{}},"relaxed":[],"shares":[[{"need":"pcpu","provider":"0e8076bd-5bfe-5d37-8e5f-93f900000000","resource_class":"PCPU","amount":2,"cpus":[2,6]},{"need":"sriov_net_vf","provider":"69d96c33-13f8-50c7-ac9e-8f5b00000000","resource_class":"SRIOV_NET_VF","amount":1,"footprint":{"mode":"counted:SRIOV_NET_VF:","slots":[0],"grant":"dd3507787f9b0052"}}]],"pending":{"box":"its agent has not answered yet"},"deadline":"2026-12-31T10:39:36.451630Z","addresses":{"0":{"sriov_net_vf":["02:00:00:00:10:00"]}},"had_allowance":true}');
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
INSERT INTO "events" VALUES(1,1798713274010569,'box',NULL,NULL,'{"id":1,"at":"2026-12-31T10:34:34.010569Z","actor":"admin","kind":"host.added","host":"box"}');
INSERT INTO "events" VALUES(2,1798713274074708,'box',NULL,NULL,'{"id":2,"at":"2026-12-31T10:34:34.074708Z","actor":"admin","kind":"host.alive","host":"box"}');
INSERT INTO "events" VALUES(3,1798713275181450,NULL,'lab',NULL,'{"id":3,"at":"2026-12-31T10:34:35.181450Z","actor":"admin","kind":"quota.changed","project":"lab"}');
INSERT INTO "events" VALUES(4,1798713276451630,'box','lab','vm','{"id":4,"at":"2026-12-31T10:34:36.451630Z","actor":"admin","kind":"claim.granted","host":"box","project":"lab","claim":"vm","uuid":"e64c93ac-2c6a-4fdf-9592-696ad9633a0c","units":[{"class":"PCPU","amount":2},{"class":"SRIOV_NET_VF","amount":1,"device":"nic","slots":[0]}]}');
CREATE TABLE head (
	id INTEGER NOT NULL, 
	ledger TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	token TEXT NOT NULL, home TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "head" VALUES(1,'ed650108-28ea-4e30-add2-689f711bf554',4,'e5ded6e4c8cd7f8c',NULL);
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
INSERT INTO "log" VALUES(1,'7eb87a19beef3144','{"changes":[{"providers":{"41b876df-b687-5e77-8048-29ed00000000":{"uuid":"41b876df-b687-5e77-8048-29ed00000000","name":"box","kind":"host","root":"41b876df-b687-5e77-8048-29ed00000000","management":{"managed":true},"kubernetes":{}},"0e8076bd-5bfe-5d37-8e5f-93f900000000":{"uuid":"0e8076bd-5bfe-5d37-8e5f-93f900000000","name":"box_numa_0","kind":"numa","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"41b876df-b687-5e77-8048-29ed00000000","numa":0,"inventories":{"PCPU":{"total":4}},"cores":[[2,6],[3,7]],"distances":{"0":10},"kubernetes":{}},"69d96c33-13f8-50c7-ac9e-8f5b00000000":{"uuid":"69d96c33-13f8-50c7-ac9e-8f5b00000000","name":"box_dev_nic","kind":"device","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"0e8076bd-5bfe-5d37-8e5f-93f900000000","numa":0,"device":"nic","attributes":{"kind":"nic","settable_sriov_net_vf":"ethernet"},"offers":[{"class":"SRIOV_NET_VF","count":2}],"kubernetes":{},"health":{}}}}],"format":1}');
INSERT INTO "log" VALUES(2,'17fbc4e8886e4601','{"changes":[{"providers":{"41b876df-b687-5e77-8048-29ed00000000":{"uuid":"41b876df-b687-5e77-8048-29ed00000000","name":"box","kind":"host","root":"41b876df-b687-5e77-8048-29ed00000000","management":{"managed":true,"agent":"alive"},"kubernetes":{}}}}],"format":1}');
INSERT INTO "log" VALUES(3,'d080d1ba23d18b5d','{"changes":[{"quotas":{"lab":{"allowance":{"vlans":"100-109","macs":["02:00:00:00:10:00-02:00:00:00:10:ff"]}}}}],"format":1}');
INSERT INTO "log" VALUES(4,'0b0c097e6801ebfe','{"changes":[{"consumers":{"e64c93ac-2c6a-4fdf-9592-696ad9633a0c":{"uuid":"e64c93ac-2c6a-4fdf-9592-696ad9633a0c","project":"lab","name":"vm","state":"granted","created_at":"2026-12-31T10:34:36Z","request":{"needs":{"pcpu":{"class":"PCPU"},"sriov_net_vf":{"class":"SRIOV_NET_VF","network":{"mac":"auto","vlan":105}}},"hosts":{}},"relaxed":[],"shares":[[{"need":"pcpu","provider":"0e8076bd-5bfe-5d37-8e5f-93f900000000","resource_class":"PCPU","amount":2,"cpus":[2,6]},{"need":"sriov_net_vf","provider":"69d96c33-13f8-50c7-ac9e-8f5b00000000","resource_class":"SRIOV_NET_VF","amount":1,"footprint":{"mode":"counted:SRIOV_NET_VF:","slots":[0],"grant":"dd3507787f9b0052"}}]],"preparation":{"pending":{"box":"its agent has not answered yet"},"deadline":"2026-12-31T10:39:36.451630Z"},"queue":{},"lifetime":{},"networking":{"addresses":{"0":{"sriov_net_vf":["02:00:00:00:10:00"]}},"had_allowance":true}}},"generations":{"0e8076bd-5bfe-5d37-8e5f-93f900000000":1,"69d96c33-13f8-50c7-ac9e-8f5b00000000":1}}],"format":1}');
CREATE TABLE modes (
	device TEXT NOT NULL, 
	mode TEXT NOT NULL, 
	PRIMARY KEY (device), 
	CONSTRAINT the_mode_of_a_device UNIQUE (device, mode), 
	CONSTRAINT a_held_device_stays FOREIGN KEY(device) REFERENCES providers (uuid)
);
INSERT INTO "modes" VALUES('0e8076bd-5bfe-5d37-8e5f-93f900000000','dedicated');
INSERT INTO "modes" VALUES('69d96c33-13f8-50c7-ac9e-8f5b00000000','counted:SRIOV_NET_VF:');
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
INSERT INTO "providers" VALUES('41b876df-b687-5e77-8048-29ed00000000','box','{"uuid":"41b876df-b687-5e77-8048-29ed00000000","name":"box","kind":"host","root":"41b876df-b687-5e77-8048-29ed00000000","managed":true,"agent":"alive"}',0);
INSERT INTO "providers" VALUES('0e8076bd-5bfe-5d37-8e5f-93f900000000','box_numa_0','{"uuid":"0e8076bd-5bfe-5d37-8e5f-93f900000000","name":"box_numa_0","kind":"numa","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"41b876df-b687-5e77-8048-29ed00000000","numa":0,"inventories":{"PCPU":{"total":4}},"cores":[[2,6],[3,7]],"distances":{"0":10}}',1);
INSERT INTO "providers" VALUES('69d96c33-13f8-50c7-ac9e-8f5b00000000','box_dev_nic','{"uuid":"69d96c33-13f8-50c7-ac9e-8f5b00000000","name":"box_dev_nic","kind":"device","root":"41b876df-b687-5e77-8048-29ed00000000","parent":"0e8076bd-5bfe-5d37-8e5f-93f900000000","numa":0,"device":"nic","attributes":{"kind":"nic","settable_sriov_net_vf":"ethernet"},"offers":[{"class":"SRIOV_NET_VF","count":2}]}',1);
CREATE TABLE quotas (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "quotas" VALUES('lab','{"allowance":{"vlans":"100-109","macs":["02:00:00:00:10:00-02:00:00:00:10:ff"]}}');
CREATE TABLE receipts (
	"key" TEXT NOT NULL, 
	served DOUBLE NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "receipts" VALUES('66b474e9776c37a897ac3cce60a938bd',1.00235877300292486324e+00,'{"key":"66b474e9776c37a897ac3cce60a938bd","fingerprint":"bccef29e2abc766c5f383912fe6cdacd"}');
INSERT INTO "receipts" VALUES('cc53bcc6efa07c81d2137bb1493046d4',1.00235877300292486324e+00,'{"key":"cc53bcc6efa07c81d2137bb1493046d4","fingerprint":"5fb6766adb2d7f158db3eeedb2691b0b","claims":["e64c93ac-2c6a-4fdf-9592-696ad9633a0c"]}');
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
INSERT INTO "uptime" VALUES(0,1.00235877300292486324e+00,'2026-12-31T10:34:34.668144+00:00',2,NULL);
CREATE INDEX ix_cells_consumer ON cells (consumer);
CREATE INDEX events_by_time ON events (at);
CREATE INDEX events_by_host ON events (host, id);
CREATE INDEX events_by_claim ON events (claim, id);
CREATE INDEX events_by_project ON events (project, id);
CREATE INDEX receipts_by_age ON receipts (served);
COMMIT;
