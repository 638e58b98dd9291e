-- A ledger of format 1, as a server wrote it. Every later version must open it whole.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE cells (
	device TEXT NOT NULL, 
	mode TEXT NOT NULL, 
	consumer TEXT NOT NULL, 
	cell INTEGER NOT NULL, 
	PRIMARY KEY (device, cell), 
	CONSTRAINT a_cell_has_a_holder FOREIGN KEY(consumer) REFERENCES consumers (uuid), 
	CONSTRAINT one_mode_at_a_time FOREIGN KEY(device, mode) REFERENCES modes (device, mode)
);
INSERT INTO "cells" VALUES('2481b8cd-7cbd-5cbe-91d4-1e92ab15f054','whole:PGPU:','eea073ea-1161-48b8-8778-a259bb5522a6',0);
INSERT INTO "cells" VALUES('0dc98f6a-7ee6-5406-bc94-d311ee470aa4','whole:PGPU:','eea073ea-1161-48b8-8778-a259bb5522a6',0);
INSERT INTO "cells" VALUES('e65ca4e0-2026-57ac-971f-418290eab00c','counted:SRIOV_NET_VF:','eea073ea-1161-48b8-8778-a259bb5522a6',0);
INSERT INTO "cells" VALUES('78bef48a-9749-528f-8863-0d83a2cf6710','placed','0ad3b074-358a-4d65-a2cd-9fbb440db764',4);
INSERT INTO "cells" VALUES('78bef48a-9749-528f-8863-0d83a2cf6710','placed','0ad3b074-358a-4d65-a2cd-9fbb440db764',5);
INSERT INTO "cells" VALUES('78bef48a-9749-528f-8863-0d83a2cf6710','placed','0ad3b074-358a-4d65-a2cd-9fbb440db764',6);
INSERT INTO "cells" VALUES('78bef48a-9749-528f-8863-0d83a2cf6710','placed','0ad3b074-358a-4d65-a2cd-9fbb440db764',7);
CREATE TABLE consumers (
	uuid TEXT NOT NULL, 
	project TEXT NOT NULL, 
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (uuid), 
	CONSTRAINT one_claim_for_a_name UNIQUE (project, name)
);
INSERT INTO "consumers" VALUES('eea073ea-1161-48b8-8778-a259bb5522a6','default','train','{"uuid":"eea073ea-1161-48b8-8778-a259bb5522a6","project":"default","name":"train","state":"granted","created_at":"2026-12-25T05:03:43Z","request":{"needs":{"gpu":{"class":"PGPU","count":2},"nic":{"class":"SRIOV_NET_VF","where":{"physical_network":"fabric"}},"cpu":{"class":"VCPU","count":16}},"rules":[{"same":"numa"}],"hosts":{}},"relaxed":[],"shares":[{"host":"gpu-01","allocations":[{"need":"gpu","provider":"2481b8cd-7cbd-5cbe-91d4-1e92ab15f054","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}},{"need":"gpu","provider":"0dc98f6a-7ee6-5406-bc94-d311ee470aa4","resource_class":"PGPU","amount":1,"footprint":{"mode":"whole:PGPU:","slots":[0],"takes_group":true}},{"need":"nic","provider":"e65ca4e0-2026-57ac-971f-418290eab00c","resource_class":"SRIOV_NET_VF","amount":1,"footprint":{"mode":"counted:SRIOV_NET_VF:","slots":[0]}},{"need":"cpu","provider":"62d46848-b16d-531c-9974-fd34e0b86c75","resource_class":"VCPU","amount":16}]}]}');
INSERT INTO "consumers" VALUES('0ad3b074-358a-4d65-a2cd-9fbb440db764','lab','slices','{"uuid":"0ad3b074-358a-4d65-a2cd-9fbb440db764","project":"lab","name":"slices","state":"granted","created_at":"2026-12-25T05:03:44Z","request":{"needs":{"vgpu":{"class":"VGPU","type":"3g.20gb"}},"hosts":{}},"relaxed":[],"shares":[{"host":"mig-01","allocations":[{"need":"vgpu","provider":"78bef48a-9749-528f-8863-0d83a2cf6710","resource_class":"VGPU","amount":1,"type":"3g.20gb","footprint":{"mode":"placed","slots":[4],"size":4}}]}]}');
CREATE TABLE head (
	id INTEGER NOT NULL, 
	ledger TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	token TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "head" VALUES(1,'9e82007d-d130-4b4d-9d61-313b395e0386',5,'abb1f01b3bfe53be');
CREATE TABLE log (
	revision BIGINT NOT NULL, 
	previous_token TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (revision)
);
CREATE TABLE modes (
	device TEXT NOT NULL, 
	mode TEXT NOT NULL, 
	PRIMARY KEY (device), 
	CONSTRAINT the_mode_of_a_device UNIQUE (device, mode), 
	CONSTRAINT a_held_device_stays FOREIGN KEY(device) REFERENCES providers (uuid)
);
INSERT INTO "modes" VALUES('2481b8cd-7cbd-5cbe-91d4-1e92ab15f054','whole:PGPU:');
INSERT INTO "modes" VALUES('0dc98f6a-7ee6-5406-bc94-d311ee470aa4','whole:PGPU:');
INSERT INTO "modes" VALUES('e65ca4e0-2026-57ac-971f-418290eab00c','counted:SRIOV_NET_VF:');
INSERT INTO "modes" VALUES('78bef48a-9749-528f-8863-0d83a2cf6710','placed');
CREATE TABLE providers (
	uuid TEXT NOT NULL, 
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (uuid), 
	CONSTRAINT one_provider_for_a_name UNIQUE (name)
);
INSERT INTO "providers" VALUES('55cf3638-6751-56dd-9db4-94e557d2de31','gpu-01','{"uuid":"55cf3638-6751-56dd-9db4-94e557d2de31","name":"gpu-01","kind":"host","root":"55cf3638-6751-56dd-9db4-94e557d2de31","attributes":{"rack":"r1"},"inventories":{"DISK_GB":{"total":2000}}}');
INSERT INTO "providers" VALUES('2652d4d3-00f5-5fd2-9469-35dc07e48cba','gpu-01_numa_0','{"uuid":"2652d4d3-00f5-5fd2-9469-35dc07e48cba","name":"gpu-01_numa_0","kind":"numa","root":"55cf3638-6751-56dd-9db4-94e557d2de31","parent":"55cf3638-6751-56dd-9db4-94e557d2de31","numa":0,"inventories":{"VCPU":{"total":32},"MEMORY_MB":{"total":131072}}}');
INSERT INTO "providers" VALUES('62d46848-b16d-531c-9974-fd34e0b86c75','gpu-01_numa_1','{"uuid":"62d46848-b16d-531c-9974-fd34e0b86c75","name":"gpu-01_numa_1","kind":"numa","root":"55cf3638-6751-56dd-9db4-94e557d2de31","parent":"55cf3638-6751-56dd-9db4-94e557d2de31","numa":1,"inventories":{"VCPU":{"total":32},"MEMORY_MB":{"total":131072}}}');
INSERT INTO "providers" VALUES('6c191c36-d579-52ab-bdd5-6351604c6e2e','gpu-01_dev_0000:3b:00.0','{"uuid":"6c191c36-d579-52ab-bdd5-6351604c6e2e","name":"gpu-01_dev_0000:3b:00.0","kind":"device","root":"55cf3638-6751-56dd-9db4-94e557d2de31","parent":"2652d4d3-00f5-5fd2-9469-35dc07e48cba","numa":0,"device":"0000:3b:00.0","offers":[{"class":"PGPU"}]}');
INSERT INTO "providers" VALUES('2481b8cd-7cbd-5cbe-91d4-1e92ab15f054','gpu-01_dev_0000:86:00.0','{"uuid":"2481b8cd-7cbd-5cbe-91d4-1e92ab15f054","name":"gpu-01_dev_0000:86:00.0","kind":"device","root":"55cf3638-6751-56dd-9db4-94e557d2de31","parent":"62d46848-b16d-531c-9974-fd34e0b86c75","numa":1,"device":"0000:86:00.0","offers":[{"class":"PGPU"}]}');
INSERT INTO "providers" VALUES('0dc98f6a-7ee6-5406-bc94-d311ee470aa4','gpu-01_dev_0000:87:00.0','{"uuid":"0dc98f6a-7ee6-5406-bc94-d311ee470aa4","name":"gpu-01_dev_0000:87:00.0","kind":"device","root":"55cf3638-6751-56dd-9db4-94e557d2de31","parent":"62d46848-b16d-531c-9974-fd34e0b86c75","numa":1,"device":"0000:87:00.0","offers":[{"class":"PGPU"}]}');
INSERT INTO "providers" VALUES('e65ca4e0-2026-57ac-971f-418290eab00c','gpu-01_dev_0000:af:00.0','{"uuid":"e65ca4e0-2026-57ac-971f-418290eab00c","name":"gpu-01_dev_0000:af:00.0","kind":"device","root":"55cf3638-6751-56dd-9db4-94e557d2de31","parent":"62d46848-b16d-531c-9974-fd34e0b86c75","numa":1,"device":"0000:af:00.0","attributes":{"physical_network":"fabric"},"offers":[{"class":"SRIOV_NET_VF","count":2,"handles":{"0":{"kind":"pci","prepared":false,"address":"0000:af:00.2","companions":[],"uuid":null,"mdev_type":null,"parent":null,"iommu_group":null,"keep_driver":false,"device_nodes":[]},"1":{"kind":"pci","prepared":false,"address":"0000:af:00.3","companions":[],"uuid":null,"mdev_type":null,"parent":null,"iommu_group":null,"keep_driver":false,"device_nodes":[]}}}]}');
INSERT INTO "providers" VALUES('e6b1f0a7-e94b-5214-8128-f71064a93f27','mig-01','{"uuid":"e6b1f0a7-e94b-5214-8128-f71064a93f27","name":"mig-01","kind":"host","root":"e6b1f0a7-e94b-5214-8128-f71064a93f27","attributes":{"rack":"r2"},"labels":{"attributes":{"zone":"a"}}}');
INSERT INTO "providers" VALUES('c97f2c05-e1cd-52af-8d03-3d8488b2b5b2','mig-01_numa_0','{"uuid":"c97f2c05-e1cd-52af-8d03-3d8488b2b5b2","name":"mig-01_numa_0","kind":"numa","root":"e6b1f0a7-e94b-5214-8128-f71064a93f27","parent":"e6b1f0a7-e94b-5214-8128-f71064a93f27","numa":0,"inventories":{"VCPU":{"total":32},"MEMORY_MB":{"total":131072}}}');
INSERT INTO "providers" VALUES('fc5b54dc-9634-556c-851b-617bd288b73f','mig-01_numa_1','{"uuid":"fc5b54dc-9634-556c-851b-617bd288b73f","name":"mig-01_numa_1","kind":"numa","root":"e6b1f0a7-e94b-5214-8128-f71064a93f27","parent":"e6b1f0a7-e94b-5214-8128-f71064a93f27","numa":1,"inventories":{"VCPU":{"total":32},"MEMORY_MB":{"total":131072}}}');
INSERT INTO "providers" VALUES('78bef48a-9749-528f-8863-0d83a2cf6710','mig-01_dev_0000:3b:00.0','{"uuid":"78bef48a-9749-528f-8863-0d83a2cf6710","name":"mig-01_dev_0000:3b:00.0","kind":"device","root":"e6b1f0a7-e94b-5214-8128-f71064a93f27","parent":"c97f2c05-e1cd-52af-8d03-3d8488b2b5b2","numa":0,"device":"0000:3b:00.0","traits":["CUSTOM_A100"],"offers":[{"class":"PGPU"},{"class":"VGPU","type":"1g.5gb","starts":[0,1,2,3,4,5,6]},{"class":"VGPU","type":"3g.20gb","size":4,"starts":[0,4]}]}');
CREATE INDEX ix_cells_consumer ON cells (consumer);
COMMIT;
