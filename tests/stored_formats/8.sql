-- A ledger of format 8 with reservations, a window, claims that draw, yield and wait for a booked start, a default quota and a dedicated host, as a server wrote it. Every later version must open it whole.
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
INSERT INTO "alembic_version" VALUES('8');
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
INSERT INTO "cells" VALUES('c779d448-f492-59c9-93b2-412500000000','whole:PGPU:','e8227837-5728-4c11-a2ae-536a948d3a91',0);
INSERT INTO "cells" VALUES('8e7df458-d951-50fc-ad00-819f00000000','whole:PGPU:','fb49ba64-7b18-4a40-ac13-9c09ad0b8225',0);
INSERT INTO "cells" VALUES('3c6a35b9-518b-51cb-9173-883300000000','whole:PGPU:','a3d2b6e7-d9dd-425e-bf8e-f5c2ed03426e',0);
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
INSERT INTO "consumers" VALUES('e8227837-5728-4c11-a2ae-536a948d3a91','lab','drawn','{"uuid":"e8227837-5728-4c11-a2ae-536a948d3a91","project":"lab","name":"drawn","state":"granted","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU"}},"hosts":{"where":{"host":"a"}},"reservation":"begun"},"relaxed":[],"shares":[[{"need":"g","provider":"c779d448-f492-59c9-93b2-412500000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]],"usage_since":1798757435168,"until":"2030-01-01T12:00:00Z","term_seconds":94741765,"reservation":"ad41f193-f0cb-4d8c-9eab-b059edf8d693"}');
INSERT INTO "consumers" VALUES('fb49ba64-7b18-4a40-ac13-9c09ad0b8225','lab','spot','{"uuid":"fb49ba64-7b18-4a40-ac13-9c09ad0b8225","project":"lab","name":"spot","state":"granted","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU"}},"hosts":{"where":{"host":"b"}},"preemptible":true},"relaxed":[],"shares":[[{"need":"g","provider":"8e7df458-d951-50fc-ad00-819f00000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]],"usage_since":1798757435197,"yields_at":"2030-01-02T00:00:00Z","yields_to":"c7317c25-4006-41e1-b6cc-6a8725509656"}');
INSERT INTO "consumers" VALUES('a3d2b6e7-d9dd-425e-bf8e-f5c2ed03426e','lab','short','{"uuid":"a3d2b6e7-d9dd-425e-bf8e-f5c2ed03426e","project":"lab","name":"short","state":"granted","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU"}},"hosts":{"where":{"host":"c"}},"until":"2030-01-01T00:00:00Z"},"relaxed":[],"shares":[[{"need":"g","provider":"3c6a35b9-518b-51cb-9173-883300000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]],"usage_since":1798757435205,"until":"2030-01-01T00:00:00Z","term_seconds":94698565}');
INSERT INTO "consumers" VALUES('7f9d6139-15ab-41f7-a466-3566bcb4dffa','lab','big','{"uuid":"7f9d6139-15ab-41f7-a466-3566bcb4dffa","project":"lab","name":"big","state":"waiting","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU","count":2}},"hosts":{"where":{"host":"c"}},"queue":true,"duration":3600},"relaxed":[],"shares":[],"reason":{"code":"no_room"},"usage_since":1798757435216,"ticket":1,"by_admin":true,"chose_at":"2026-12-31T22:50:35Z","room":{"starts_at":"2030-01-01T00:00:00Z","until":"2030-01-01T01:01:00Z","replicas":[{"host":"c","allocations":[{"need":"g","provider":"3c6a35b9-518b-51cb-9173-883300000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}},{"need":"g","provider":"99958b08-e108-5163-aaa2-087c00000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]}],"usage":{"PGPU":2}}}');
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
INSERT INTO "events" VALUES(1,1798757435112898,'a',NULL,NULL,'{"id":1,"at":"2026-12-31T22:50:35.112898Z","actor":"admin","kind":"host.added","host":"a"}');
INSERT INTO "events" VALUES(2,1798757435127490,'b',NULL,NULL,'{"id":2,"at":"2026-12-31T22:50:35.127490Z","actor":"admin","kind":"host.added","host":"b"}');
INSERT INTO "events" VALUES(3,1798757435134616,'c',NULL,NULL,'{"id":3,"at":"2026-12-31T22:50:35.134616Z","actor":"admin","kind":"host.added","host":"c"}');
INSERT INTO "events" VALUES(4,1798757435141302,'a',NULL,NULL,'{"id":4,"at":"2026-12-31T22:50:35.141302Z","actor":"admin","kind":"host.dedicated","host":"a","detail":"lab"}');
INSERT INTO "events" VALUES(5,1798757435147105,NULL,NULL,NULL,'{"id":5,"at":"2026-12-31T22:50:35.147105Z","actor":"admin","kind":"default_quota.changed","detail":"PGPU=16"}');
INSERT INTO "events" VALUES(6,1798757435157894,NULL,'lab',NULL,'{"id":6,"at":"2026-12-31T22:50:35.157894Z","actor":"admin","kind":"reservation.made","project":"lab","uuid":"ad41f193-f0cb-4d8c-9eab-b059edf8d693","detail":"from 2026-12-31T22:50:35Z to 2030-01-01T12:00:00Z","reservation":"begun"}');
INSERT INTO "events" VALUES(7,1798757435168571,'a','lab','drawn','{"id":7,"at":"2026-12-31T22:50:35.168571Z","actor":"admin","kind":"claim.granted","host":"a","project":"lab","claim":"drawn","uuid":"e8227837-5728-4c11-a2ae-536a948d3a91","units":[{"class":"PGPU","amount":1,"device":"gpu0","slots":[0]}]}');
INSERT INTO "events" VALUES(8,1798757435178672,'a',NULL,NULL,'{"id":8,"at":"2026-12-31T22:50:35.178672Z","actor":"admin","kind":"window.added","host":"a","device":"gpu0","uuid":"aea80d4e-666a-5f41-878e-b805783b4b10","detail":"from 2030-02-01T00:00:00Z to 2030-02-02T00:00:00Z: fan"}');
INSERT INTO "events" VALUES(9,1798757435189539,NULL,'lab',NULL,'{"id":9,"at":"2026-12-31T22:50:35.189539Z","actor":"admin","kind":"reservation.made","project":"lab","uuid":"c7317c25-4006-41e1-b6cc-6a8725509656","detail":"from 2030-01-02T00:00:00Z to 2030-01-03T00:00:00Z","reservation":"later"}');
INSERT INTO "events" VALUES(10,1798757435197653,'b','lab','spot','{"id":10,"at":"2026-12-31T22:50:35.197653Z","actor":"admin","kind":"claim.granted","host":"b","project":"lab","claim":"spot","uuid":"fb49ba64-7b18-4a40-ac13-9c09ad0b8225","units":[{"class":"PGPU","amount":1,"device":"gpu0","slots":[0]}]}');
INSERT INTO "events" VALUES(11,1798757435205950,'c','lab','short','{"id":11,"at":"2026-12-31T22:50:35.205950Z","actor":"admin","kind":"claim.granted","host":"c","project":"lab","claim":"short","uuid":"a3d2b6e7-d9dd-425e-bf8e-f5c2ed03426e","units":[{"class":"PGPU","amount":1,"device":"gpu0","slots":[0]}]}');
INSERT INTO "events" VALUES(12,1798757435216224,NULL,'lab','big','{"id":12,"at":"2026-12-31T22:50:35.216224Z","actor":"admin","kind":"claim.waiting","project":"lab","claim":"big","uuid":"7f9d6139-15ab-41f7-a466-3566bcb4dffa"}');
INSERT INTO "events" VALUES(13,1798757435222514,NULL,'lab','big','{"id":13,"at":"2026-12-31T22:50:35.222514Z","actor":"slotwise","kind":"claim.start_changed","project":"lab","claim":"big","uuid":"7f9d6139-15ab-41f7-a466-3566bcb4dffa","detail":"by 2030-01-01T00:00:00Z"}');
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
INSERT INTO "head" VALUES(1,'3212f3e6-ecaa-424a-aecd-c37b572a0c85',13,'fa49ccd290b98fcd',NULL,NULL);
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
INSERT INTO "log" VALUES(1,'1d6c4f3b33b4392b','{"changes":[{"providers":{"c16e6cf5-d0d7-57b4-9dd8-cae800000000":{"uuid":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","name":"a","kind":"host","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","management":{},"kubernetes":{}},"858af0d2-ab8f-5f02-a8be-c1b200000000":{"uuid":"858af0d2-ab8f-5f02-a8be-c1b200000000","name":"a_numa_0","kind":"numa","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","numa":0,"kubernetes":{}},"5de02e51-0ac9-5480-9af1-327a00000000":{"uuid":"5de02e51-0ac9-5480-9af1-327a00000000","name":"a_numa_1","kind":"numa","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","numa":1,"kubernetes":{}},"c779d448-f492-59c9-93b2-412500000000":{"uuid":"c779d448-f492-59c9-93b2-412500000000","name":"a_dev_gpu0","kind":"device","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"858af0d2-ab8f-5f02-a8be-c1b200000000","numa":0,"device":"gpu0","attributes":{"pcie_switch":"0","serial":"s0"},"offers":[{"class":"PGPU"}],"kubernetes":{},"health":{}},"c7a5eea3-d7df-55fc-a29c-b68600000000":{"uuid":"c7a5eea3-d7df-55fc-a29c-b68600000000","name":"a_dev_gpu1","kind":"device","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"5de02e51-0ac9-5480-9af1-327a00000000","numa":1,"device":"gpu1","attributes":{"pcie_switch":"0","serial":"s1"},"offers":[{"class":"PGPU"}],"kubernetes":{},"health":{}}}}],"format":1}');
INSERT INTO "log" VALUES(2,'825cbf42e2fa00b5','{"changes":[{"providers":{"a83fed50-ce96-5926-b4c4-340900000000":{"uuid":"a83fed50-ce96-5926-b4c4-340900000000","name":"b","kind":"host","root":"a83fed50-ce96-5926-b4c4-340900000000","management":{},"kubernetes":{}},"7f8bf7c6-350f-5f7c-b690-fb1800000000":{"uuid":"7f8bf7c6-350f-5f7c-b690-fb1800000000","name":"b_numa_0","kind":"numa","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"a83fed50-ce96-5926-b4c4-340900000000","numa":0,"kubernetes":{}},"75892f07-dda2-555f-b815-3b1100000000":{"uuid":"75892f07-dda2-555f-b815-3b1100000000","name":"b_numa_1","kind":"numa","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"a83fed50-ce96-5926-b4c4-340900000000","numa":1,"kubernetes":{}},"8e7df458-d951-50fc-ad00-819f00000000":{"uuid":"8e7df458-d951-50fc-ad00-819f00000000","name":"b_dev_gpu0","kind":"device","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"7f8bf7c6-350f-5f7c-b690-fb1800000000","numa":0,"device":"gpu0","attributes":{"pcie_switch":"0","serial":"s0"},"offers":[{"class":"PGPU"}],"kubernetes":{},"health":{}},"ddbcfb59-4603-5461-bd78-c20500000000":{"uuid":"ddbcfb59-4603-5461-bd78-c20500000000","name":"b_dev_gpu1","kind":"device","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"75892f07-dda2-555f-b815-3b1100000000","numa":1,"device":"gpu1","attributes":{"pcie_switch":"0","serial":"s1"},"offers":[{"class":"PGPU"}],"kubernetes":{},"health":{}}}}],"format":1}');
INSERT INTO "log" VALUES(3,'ca9980a1261101ee','{"changes":[{"providers":{"11f2059e-8e58-5262-91e5-f73100000000":{"uuid":"11f2059e-8e58-5262-91e5-f73100000000","name":"c","kind":"host","root":"11f2059e-8e58-5262-91e5-f73100000000","management":{},"kubernetes":{}},"0badfd48-fc35-5c9e-b192-fe3a00000000":{"uuid":"0badfd48-fc35-5c9e-b192-fe3a00000000","name":"c_numa_0","kind":"numa","root":"11f2059e-8e58-5262-91e5-f73100000000","parent":"11f2059e-8e58-5262-91e5-f73100000000","numa":0,"kubernetes":{}},"1e6ceb7a-5078-502e-b0a1-7ceb00000000":{"uuid":"1e6ceb7a-5078-502e-b0a1-7ceb00000000","name":"c_numa_1","kind":"numa","root":"11f2059e-8e58-5262-91e5-f73100000000","parent":"11f2059e-8e58-5262-91e5-f73100000000","numa":1,"kubernetes":{}},"3c6a35b9-518b-51cb-9173-883300000000":{"uuid":"3c6a35b9-518b-51cb-9173-883300000000","name":"c_dev_gpu0","kind":"device","root":"11f2059e-8e58-5262-91e5-f73100000000","parent":"0badfd48-fc35-5c9e-b192-fe3a00000000","numa":0,"device":"gpu0","attributes":{"pcie_switch":"0","serial":"s0"},"offers":[{"class":"PGPU"}],"kubernetes":{},"health":{}},"99958b08-e108-5163-aaa2-087c00000000":{"uuid":"99958b08-e108-5163-aaa2-087c00000000","name":"c_dev_gpu1","kind":"device","root":"11f2059e-8e58-5262-91e5-f73100000000","parent":"1e6ceb7a-5078-502e-b0a1-7ceb00000000","numa":1,"device":"gpu1","attributes":{"pcie_switch":"0","serial":"s1"},"offers":[{"class":"PGPU"}],"kubernetes":{},"health":{}}}}],"format":1}');
INSERT INTO "log" VALUES(4,'069a913482ac1025','{"changes":[{"providers":{"c16e6cf5-d0d7-57b4-9dd8-cae800000000":{"uuid":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","name":"a","kind":"host","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","management":{"dedicated_to":["lab"]},"kubernetes":{}}}}],"format":1}');
INSERT INTO "log" VALUES(5,'3d99b149375d4c95','{"changes":[{"quotas":{"*":{"limits":{"PGPU":16}}}}],"format":1}');
INSERT INTO "log" VALUES(6,'b81951ec41ba774f','{"changes":[{"reservations":{"ad41f193-f0cb-4d8c-9eab-b059edf8d693":{"uuid":"ad41f193-f0cb-4d8c-9eab-b059edf8d693","project":"lab","name":"begun","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU"}},"hosts":{"where":{"host":"a"}}},"room":{"starts_at":"2026-12-31T22:50:35Z","until":"2030-01-01T12:00:00Z","replicas":[{"host":"a","allocations":[{"need":"g","provider":"c779d448-f492-59c9-93b2-412500000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]}],"usage":{"PGPU":1}},"asked_times":["now","2030-01-01T12:00:00Z"]}}},{"generations":{"c779d448-f492-59c9-93b2-412500000000":1}}],"format":1}');
INSERT INTO "log" VALUES(7,'9a9b8917d02026d2','{"changes":[{"consumers":{"e8227837-5728-4c11-a2ae-536a948d3a91":{"uuid":"e8227837-5728-4c11-a2ae-536a948d3a91","project":"lab","name":"drawn","state":"granted","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU"}},"hosts":{"where":{"host":"a"}},"reservation":"begun"},"relaxed":[],"shares":[[{"need":"g","provider":"c779d448-f492-59c9-93b2-412500000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]],"usage_since":1798757435168,"preparation":{},"queue":{},"lifetime":{"until":"2030-01-01T12:00:00Z","term_seconds":94741765,"reservation":"ad41f193-f0cb-4d8c-9eab-b059edf8d693"}}},"generations":{"c779d448-f492-59c9-93b2-412500000000":2}}],"format":1}');
INSERT INTO "log" VALUES(8,'d478e93dda54f125','{"changes":[{"windows":{"aea80d4e-666a-5f41-878e-b805783b4b10":{"uuid":"aea80d4e-666a-5f41-878e-b805783b4b10","host":"a","device":"gpu0","created_at":"2026-12-31T22:50:35Z","starts_at":"2030-02-01T00:00:00Z","until":"2030-02-02T00:00:00Z","reason":"fan"}}}],"format":1}');
INSERT INTO "log" VALUES(9,'f8c0f66d744e8bf9','{"changes":[{"reservations":{"c7317c25-4006-41e1-b6cc-6a8725509656":{"uuid":"c7317c25-4006-41e1-b6cc-6a8725509656","project":"lab","name":"later","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU","count":2}},"hosts":{"where":{"host":"b"}}},"room":{"starts_at":"2030-01-02T00:00:00Z","until":"2030-01-03T00:00:00Z","replicas":[{"host":"b","allocations":[{"need":"g","provider":"8e7df458-d951-50fc-ad00-819f00000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}},{"need":"g","provider":"ddbcfb59-4603-5461-bd78-c20500000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]}],"usage":{"PGPU":2}},"asked_times":["2030-01-02T00:00:00Z","2030-01-03T00:00:00Z"]}}},{"generations":{"8e7df458-d951-50fc-ad00-819f00000000":1,"ddbcfb59-4603-5461-bd78-c20500000000":1}}],"format":1}');
INSERT INTO "log" VALUES(10,'fccaf3698edcd8a6','{"changes":[{"consumers":{"fb49ba64-7b18-4a40-ac13-9c09ad0b8225":{"uuid":"fb49ba64-7b18-4a40-ac13-9c09ad0b8225","project":"lab","name":"spot","state":"granted","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU"}},"hosts":{"where":{"host":"b"}},"preemptible":true},"relaxed":[],"shares":[[{"need":"g","provider":"8e7df458-d951-50fc-ad00-819f00000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]],"usage_since":1798757435197,"preparation":{},"queue":{},"lifetime":{}}},"generations":{"8e7df458-d951-50fc-ad00-819f00000000":2}},{"progressed":[{"uuid":"fb49ba64-7b18-4a40-ac13-9c09ad0b8225","project":"lab","name":"spot","state":"granted","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU"}},"hosts":{"where":{"host":"b"}},"preemptible":true},"relaxed":[],"shares":[[{"need":"g","provider":"8e7df458-d951-50fc-ad00-819f00000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]],"usage_since":1798757435197,"preparation":{},"queue":{},"lifetime":{"yields_at":"2030-01-02T00:00:00Z","yields_to":"c7317c25-4006-41e1-b6cc-6a8725509656"}}]}],"format":1}');
INSERT INTO "log" VALUES(11,'71f977fe0549703e','{"changes":[{"consumers":{"a3d2b6e7-d9dd-425e-bf8e-f5c2ed03426e":{"uuid":"a3d2b6e7-d9dd-425e-bf8e-f5c2ed03426e","project":"lab","name":"short","state":"granted","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU"}},"hosts":{"where":{"host":"c"}},"until":"2030-01-01T00:00:00Z"},"relaxed":[],"shares":[[{"need":"g","provider":"3c6a35b9-518b-51cb-9173-883300000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]],"usage_since":1798757435205,"preparation":{},"queue":{},"lifetime":{"until":"2030-01-01T00:00:00Z","term_seconds":94698565}}},"generations":{"3c6a35b9-518b-51cb-9173-883300000000":1}}],"format":1}');
INSERT INTO "log" VALUES(12,'a5000322130fecf0','{"changes":[{"consumers":{"7f9d6139-15ab-41f7-a466-3566bcb4dffa":{"uuid":"7f9d6139-15ab-41f7-a466-3566bcb4dffa","project":"lab","name":"big","state":"waiting","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU","count":2}},"hosts":{"where":{"host":"c"}},"queue":true,"duration":3600},"relaxed":[],"shares":[],"reason":{"code":"no_room"},"usage_since":1798757435216,"queue":{"ticket":1,"by_admin":true}}}}],"format":1}');
INSERT INTO "log" VALUES(13,'88ac8484f1f864b4','{"changes":[{"progressed":[{"uuid":"7f9d6139-15ab-41f7-a466-3566bcb4dffa","project":"lab","name":"big","state":"waiting","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU","count":2}},"hosts":{"where":{"host":"c"}},"queue":true,"duration":3600},"relaxed":[],"shares":[],"reason":{"code":"no_room"},"usage_since":1798757435216,"queue":{"ticket":1,"by_admin":true,"chose_at":"2026-12-31T22:50:35Z","room":{"starts_at":"2030-01-01T00:00:00Z","until":"2030-01-01T01:01:00Z","replicas":[{"host":"c","allocations":[{"need":"g","provider":"3c6a35b9-518b-51cb-9173-883300000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}},{"need":"g","provider":"99958b08-e108-5163-aaa2-087c00000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]}],"usage":{"PGPU":2}}}}]},{"generations":{"99958b08-e108-5163-aaa2-087c00000000":1}}],"format":1}');
CREATE TABLE modes (
	device TEXT NOT NULL, 
	mode TEXT NOT NULL, 
	PRIMARY KEY (device), 
	CONSTRAINT the_mode_of_a_device UNIQUE (device, mode), 
	CONSTRAINT a_held_device_stays FOREIGN KEY(device) REFERENCES providers (uuid)
);
INSERT INTO "modes" VALUES('c779d448-f492-59c9-93b2-412500000000','whole:PGPU:');
INSERT INTO "modes" VALUES('8e7df458-d951-50fc-ad00-819f00000000','whole:PGPU:');
INSERT INTO "modes" VALUES('3c6a35b9-518b-51cb-9173-883300000000','whole:PGPU:');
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
INSERT INTO "providers" VALUES('c16e6cf5-d0d7-57b4-9dd8-cae800000000','a','{"uuid":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","name":"a","kind":"host","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","dedicated_to":["lab"]}',0);
INSERT INTO "providers" VALUES('858af0d2-ab8f-5f02-a8be-c1b200000000','a_numa_0','{"uuid":"858af0d2-ab8f-5f02-a8be-c1b200000000","name":"a_numa_0","kind":"numa","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","numa":0}',0);
INSERT INTO "providers" VALUES('5de02e51-0ac9-5480-9af1-327a00000000','a_numa_1','{"uuid":"5de02e51-0ac9-5480-9af1-327a00000000","name":"a_numa_1","kind":"numa","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","numa":1}',0);
INSERT INTO "providers" VALUES('c779d448-f492-59c9-93b2-412500000000','a_dev_gpu0','{"uuid":"c779d448-f492-59c9-93b2-412500000000","name":"a_dev_gpu0","kind":"device","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"858af0d2-ab8f-5f02-a8be-c1b200000000","numa":0,"device":"gpu0","attributes":{"pcie_switch":"0","serial":"s0"},"offers":[{"class":"PGPU"}]}',2);
INSERT INTO "providers" VALUES('c7a5eea3-d7df-55fc-a29c-b68600000000','a_dev_gpu1','{"uuid":"c7a5eea3-d7df-55fc-a29c-b68600000000","name":"a_dev_gpu1","kind":"device","root":"c16e6cf5-d0d7-57b4-9dd8-cae800000000","parent":"5de02e51-0ac9-5480-9af1-327a00000000","numa":1,"device":"gpu1","attributes":{"pcie_switch":"0","serial":"s1"},"offers":[{"class":"PGPU"}]}',0);
INSERT INTO "providers" VALUES('a83fed50-ce96-5926-b4c4-340900000000','b','{"uuid":"a83fed50-ce96-5926-b4c4-340900000000","name":"b","kind":"host","root":"a83fed50-ce96-5926-b4c4-340900000000"}',0);
INSERT INTO "providers" VALUES('7f8bf7c6-350f-5f7c-b690-fb1800000000','b_numa_0','{"uuid":"7f8bf7c6-350f-5f7c-b690-fb1800000000","name":"b_numa_0","kind":"numa","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"a83fed50-ce96-5926-b4c4-340900000000","numa":0}',0);
INSERT INTO "providers" VALUES('75892f07-dda2-555f-b815-3b1100000000','b_numa_1','{"uuid":"75892f07-dda2-555f-b815-3b1100000000","name":"b_numa_1","kind":"numa","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"a83fed50-ce96-5926-b4c4-340900000000","numa":1}',0);
INSERT INTO "providers" VALUES('8e7df458-d951-50fc-ad00-819f00000000','b_dev_gpu0','{"uuid":"8e7df458-d951-50fc-ad00-819f00000000","name":"b_dev_gpu0","kind":"device","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"7f8bf7c6-350f-5f7c-b690-fb1800000000","numa":0,"device":"gpu0","attributes":{"pcie_switch":"0","serial":"s0"},"offers":[{"class":"PGPU"}]}',2);
INSERT INTO "providers" VALUES('ddbcfb59-4603-5461-bd78-c20500000000','b_dev_gpu1','{"uuid":"ddbcfb59-4603-5461-bd78-c20500000000","name":"b_dev_gpu1","kind":"device","root":"a83fed50-ce96-5926-b4c4-340900000000","parent":"75892f07-dda2-555f-b815-3b1100000000","numa":1,"device":"gpu1","attributes":{"pcie_switch":"0","serial":"s1"},"offers":[{"class":"PGPU"}]}',1);
INSERT INTO "providers" VALUES('11f2059e-8e58-5262-91e5-f73100000000','c','{"uuid":"11f2059e-8e58-5262-91e5-f73100000000","name":"c","kind":"host","root":"11f2059e-8e58-5262-91e5-f73100000000"}',0);
INSERT INTO "providers" VALUES('0badfd48-fc35-5c9e-b192-fe3a00000000','c_numa_0','{"uuid":"0badfd48-fc35-5c9e-b192-fe3a00000000","name":"c_numa_0","kind":"numa","root":"11f2059e-8e58-5262-91e5-f73100000000","parent":"11f2059e-8e58-5262-91e5-f73100000000","numa":0}',0);
INSERT INTO "providers" VALUES('1e6ceb7a-5078-502e-b0a1-7ceb00000000','c_numa_1','{"uuid":"1e6ceb7a-5078-502e-b0a1-7ceb00000000","name":"c_numa_1","kind":"numa","root":"11f2059e-8e58-5262-91e5-f73100000000","parent":"11f2059e-8e58-5262-91e5-f73100000000","numa":1}',0);
INSERT INTO "providers" VALUES('3c6a35b9-518b-51cb-9173-883300000000','c_dev_gpu0','{"uuid":"3c6a35b9-518b-51cb-9173-883300000000","name":"c_dev_gpu0","kind":"device","root":"11f2059e-8e58-5262-91e5-f73100000000","parent":"0badfd48-fc35-5c9e-b192-fe3a00000000","numa":0,"device":"gpu0","attributes":{"pcie_switch":"0","serial":"s0"},"offers":[{"class":"PGPU"}]}',1);
INSERT INTO "providers" VALUES('99958b08-e108-5163-aaa2-087c00000000','c_dev_gpu1','{"uuid":"99958b08-e108-5163-aaa2-087c00000000","name":"c_dev_gpu1","kind":"device","root":"11f2059e-8e58-5262-91e5-f73100000000","parent":"1e6ceb7a-5078-502e-b0a1-7ceb00000000","numa":1,"device":"gpu1","attributes":{"pcie_switch":"0","serial":"s1"},"offers":[{"class":"PGPU"}]}',1);
CREATE TABLE quotas (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "quotas" VALUES('*','{"limits":{"PGPU":16}}');
CREATE TABLE receipts (
	"key" TEXT NOT NULL, 
	served DOUBLE NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "receipts" VALUES('457f5c1a98340f1ef6f2a8c8028410bd',0.0,'{"key":"457f5c1a98340f1ef6f2a8c8028410bd","fingerprint":"76d1c7996e170b490c61c658d566caf4"}');
INSERT INTO "receipts" VALUES('7f4f3bb5f7445558b393b86982f3d42d',0.0,'{"key":"7f4f3bb5f7445558b393b86982f3d42d","fingerprint":"649fef329319c9bd2a0c71849375235c"}');
INSERT INTO "receipts" VALUES('82bc4d634b289e490197e12fcb7bcfe3',0.0,'{"key":"82bc4d634b289e490197e12fcb7bcfe3","fingerprint":"1eefd0ee509fb034be6fa0a6ab47021d"}');
INSERT INTO "receipts" VALUES('8a506d50bc365255c9b524004d139da4',0.0,'{"key":"8a506d50bc365255c9b524004d139da4","fingerprint":"6115664f55da5fc18784e1d8f10c0ab7"}');
INSERT INTO "receipts" VALUES('bc6ffe0d3e19babc66e634f3fae82bfa',0.0,'{"key":"bc6ffe0d3e19babc66e634f3fae82bfa","fingerprint":"68e64984a4176ff58fb2a3b22b092acb"}');
INSERT INTO "receipts" VALUES('b9076aa2c016d24e79477bb9f7a93004',0.0,'{"key":"b9076aa2c016d24e79477bb9f7a93004","fingerprint":"a06a9328df9e6b6b6eb9e6af4ebb795e"}');
INSERT INTO "receipts" VALUES('e91f9044e80ccafd27270d9639b0695b',0.0,'{"key":"e91f9044e80ccafd27270d9639b0695b","fingerprint":"978c42b49ab028726566591637f927da","claims":["e8227837-5728-4c11-a2ae-536a948d3a91"]}');
INSERT INTO "receipts" VALUES('2bfbeb6f38b685ce8ecf9b8cd600bd2c',0.0,'{"key":"2bfbeb6f38b685ce8ecf9b8cd600bd2c","fingerprint":"765563d6cd3005f6b9366429c7005504"}');
INSERT INTO "receipts" VALUES('dfe5ba9ce281cecda1a0ad2d6b0d021e',0.0,'{"key":"dfe5ba9ce281cecda1a0ad2d6b0d021e","fingerprint":"b070e15a7870fdc4ad087a597d1b1ee5"}');
INSERT INTO "receipts" VALUES('b4ed030724f89a77e0a7a9fa34b31741',0.0,'{"key":"b4ed030724f89a77e0a7a9fa34b31741","fingerprint":"ebc71925da9f70727d4f97e5774effe2","claims":["fb49ba64-7b18-4a40-ac13-9c09ad0b8225"]}');
INSERT INTO "receipts" VALUES('e3cd81d6d2a65f17920b35878c23aaf7',0.0,'{"key":"e3cd81d6d2a65f17920b35878c23aaf7","fingerprint":"e3807d7daf1d0e8a88938892ee3a847e","claims":["a3d2b6e7-d9dd-425e-bf8e-f5c2ed03426e"]}');
INSERT INTO "receipts" VALUES('7c25c136d4bd300436827bfb9e01378b',0.0,'{"key":"7c25c136d4bd300436827bfb9e01378b","fingerprint":"d8a7ed6c3a2a601a1246e7c9ac357e4c","claims":["7f9d6139-15ab-41f7-a466-3566bcb4dffa"]}');
CREATE TABLE reports (
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE reservations (
	uuid TEXT NOT NULL, 
	project TEXT NOT NULL, 
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (uuid), 
	CONSTRAINT one_reservation_for_a_name UNIQUE (project, name)
);
INSERT INTO "reservations" VALUES('ad41f193-f0cb-4d8c-9eab-b059edf8d693','lab','begun','{"uuid":"ad41f193-f0cb-4d8c-9eab-b059edf8d693","project":"lab","name":"begun","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU"}},"hosts":{"where":{"host":"a"}}},"room":{"starts_at":"2026-12-31T22:50:35Z","until":"2030-01-01T12:00:00Z","replicas":[{"host":"a","allocations":[{"need":"g","provider":"c779d448-f492-59c9-93b2-412500000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]}],"usage":{"PGPU":1}},"asked_times":["now","2030-01-01T12:00:00Z"]}');
INSERT INTO "reservations" VALUES('c7317c25-4006-41e1-b6cc-6a8725509656','lab','later','{"uuid":"c7317c25-4006-41e1-b6cc-6a8725509656","project":"lab","name":"later","created_at":"2026-12-31T22:50:35Z","request":{"needs":{"g":{"class":"PGPU","count":2}},"hosts":{"where":{"host":"b"}}},"room":{"starts_at":"2030-01-02T00:00:00Z","until":"2030-01-03T00:00:00Z","replicas":[{"host":"b","allocations":[{"need":"g","provider":"8e7df458-d951-50fc-ad00-819f00000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}},{"need":"g","provider":"ddbcfb59-4603-5461-bd78-c20500000000","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}}]}],"usage":{"PGPU":2}},"asked_times":["2030-01-02T00:00:00Z","2030-01-03T00:00:00Z"]}');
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
CREATE TABLE windows (
	uuid TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (uuid)
);
INSERT INTO "windows" VALUES('aea80d4e-666a-5f41-878e-b805783b4b10','{"uuid":"aea80d4e-666a-5f41-878e-b805783b4b10","host":"a","device":"gpu0","created_at":"2026-12-31T22:50:35Z","starts_at":"2030-02-01T00:00:00Z","until":"2030-02-02T00:00:00Z","reason":"fan"}');
CREATE INDEX ix_cells_consumer ON cells (consumer);
CREATE INDEX events_by_time ON events (at);
CREATE INDEX events_by_host ON events (host, id);
CREATE INDEX events_by_claim ON events (claim, id);
CREATE INDEX events_by_project ON events (project, id);
CREATE INDEX receipts_by_age ON receipts (served);
COMMIT;
